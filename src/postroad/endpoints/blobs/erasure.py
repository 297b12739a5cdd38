"""Deletes the blobs of erased messages at once, where a sweep would take two grace periods."""

import io
import time
from contextlib import suppress
from threading import Event

from postroad.endpoints.blobs.references import referenced
from postroad.endpoints.blobs.storage import BlobStore, Entry, hold_name, timed_name
from postroad.stores.log.erased_blobs import ErasedBlob
from postroad.stores.protocol import Store

_CLOCK_SKEW = 5.0  # seconds by which a sender's clock may be ahead of the store's


class BlobEraser:
    def __init__(self, blobs: BlobStore, grace: float) -> None:
        self._blobs = blobs
        self._grace = grace
        self._searched: set[ErasedBlob] = set()  # A search reads the whole log, so none is repeated in vain.

    def work(self, store: Store, stop: Event) -> None:
        """A blob that is not in this claim check is left pending, as it may be in another."""
        if not (pending := store.log.erased_blobs.pending()):
            return
        ours = set(map(hold_name, store.registry.buses()))
        sent_at = {each.checksum: each.sent_at for each in sorted(pending, key=lambda each: each.sent_at)}

        def is_due(blob: ErasedBlob) -> bool:
            """Content that was put again after it was last sent may be in someone else's open transaction."""
            entries = self._blobs.entries(blob.checksum)
            put_at = max((self._last_put(each) for each in entries if each.name in ours), default=0.0)
            limit = max(sent_at[blob.checksum] + _CLOCK_SKEW, time.time() - self._grace)
            return bool(entries) and put_at <= limit

        if self._searched.issuperset(pending) and not any(map(is_due, pending)):
            return
        if (in_use := referenced(store, stop)) is None:
            return
        for each in pending:
            if each.checksum not in in_use:
                if not is_due(each):
                    continue
                self._release(each.checksum, ours)
            store.log.erased_blobs.forget(each)
        self._searched = set(pending)

    def _last_put(self, hold: Entry) -> float:
        with suppress(FileNotFoundError), self._blobs.open(hold) as file:
            return float(file.read() or 0)
        return 0.0

    def _release(self, checksum: str, ours: set[str]) -> None:
        """The content goes unless another store holds it. A marker shows others that it was here."""
        entries = self._blobs.entries(checksum)
        self._blobs.write(checksum, timed_name("free"), io.BytesIO())
        is_shared = any(each.kind == "hold" and each.name not in ours for each in entries)
        self._blobs.delete([each for each in entries if each.name in ours or not is_shared])
