"""Claim check: large content rests outside the store, for as long as a message points to it."""

import hashlib
import io
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from threading import Event
from typing import IO, Any, TypeVar

from postroad.bus import Bus
from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError
from postroad.core.runs.signals import Reject
from postroad.core.serialization.codecs import json_codec
from postroad.core.serialization.fidelity import RoundTrip
from postroad.core.serialization.members import declared_fields
from postroad.endpoints.blobs.references import PREFIX, REFERENCE, referenced
from postroad.endpoints.blobs.storage import BlobStore, hold_name, timed_name
from postroad.endpoints.maintenance import Chore
from postroad.sending.intake import Intake

Content = TypeVar("Content")

_IN_MEMORY = 4 * 1024 * 1024
_SWEEPS_A_GRACE = 4


@dataclass(frozen=True)
class Blob:
    """A message's field that stands for content in a claim check. Equal content has an equal blob."""

    reference: str  # `postroad-blob:sha256:` and the checksum; never a path
    size: int


class ClaimCheck:
    """`url` is a folder or `s3://bucket/prefix`, and `options` go to fsspec.

    A blob that no message points to is deleted after `grace`, at the soonest.
    """

    def __init__(
        self, bus: Bus, url: str | os.PathLike[str], *, grace: Duration = timedelta(days=1), **options: Any
    ) -> None:
        self._bus = bus
        self._blobs = BlobStore(url, options)
        self._grace = seconds("grace=", grace, DeclarationError)
        if self._grace < 1:
            raise DeclarationError("grace= must outlast the longest transaction that sends a blob")
        self._sweep_every = self._grace / _SWEEPS_A_GRACE
        bus.add_source(Chore("claim check", min(self._sweep_every, 600), self._sweep_if_due))

    def put(self, content: object) -> Blob:
        """Keep bytes, a `Path`'s file, the rest of a binary stream, or a dataclass or model as JSON."""
        with _as_stream(content) as stream, _spooled(stream) as (copy, checksum, size):
            self._blobs.write(checksum, hold_name(self._bus.name), io.BytesIO())
            if not self._has_fresh_copy(checksum):
                self._blobs.write(checksum, timed_name("copy"), copy)
        return Blob(PREFIX + checksum, size)

    def _has_fresh_copy(self, checksum: str) -> bool:
        """An older one might be deleted by a sweep that is under way."""
        copies = self._blobs.copies(checksum)
        if not copies or copies[0].made_at < time.time() - self._sweep_every:
            return False
        with self._blobs.open(copies[0]) as stored, _spooled(stored) as (_, found, _):
            return found == checksum

    @contextmanager
    def open(self, blob: Blob) -> Iterator[IO[bytes]]:
        """The content as a seekable stream, checked before its first byte is read."""
        found = REFERENCE.fullmatch(blob.reference)
        if not found:
            raise Reject(f"{blob.reference!r:.100} is no reference of a claim check: use the blob from put")
        copies = self._blobs.copies(found[1])
        if not copies:
            raise FileNotFoundError(f"{blob.reference} is not in this claim check: use the sender's URL")
        for entry in copies:
            with self._blobs.open(entry) as stored, _spooled(stored) as (copy, checksum, _):
                if checksum == found[1]:
                    yield copy
                    return
        raise Reject(f"the content of {blob.reference} does not match its checksum: put it again, and retry")

    def read(self, blob: Blob) -> bytes:
        with self.open(blob) as stream:
            return stream.read()

    def load(self, blob: Blob, cls: type[Content]) -> Content:
        """The dataclass or model that was put."""
        content: Content = json_codec(cls).decode(self.read(blob))
        return content

    def sweep(self, stop: Event | None = None) -> None:
        """Delete what nothing points to any more. Workers do this by themselves.

        A blob goes in two steps, a grace apart: the buses of this store give up their holds, and
        then, if no other store has one, it is deleted. A reference that one look missed, as it was
        in an open transaction or in a broker, is seen by the next.
        """
        stop = stop or Event()
        old = time.time() - self._grace  # fixed before the look, however long that takes
        checksums = list(self._blobs.checksums())
        if not checksums:
            return
        self._bus.register()
        in_use = referenced(self._bus.store, stop)
        ours = set(map(hold_name, self._bus.store.registry.buses()))
        for checksum in checksums:
            if in_use is None or stop.is_set():
                return
            self._sweep_blob(checksum, checksum in in_use, ours, old)

    def _sweep_blob(self, checksum: str, is_in_use: bool, ours: set[str], old: float) -> None:
        entries = self._blobs.entries(checksum)
        holds = [each for each in entries if each.kind == "hold"]
        own_holds = [each for each in holds if each.name in ours]
        if is_in_use:
            if not own_holds:
                self._blobs.write(checksum, hold_name(self._bus.name), io.BytesIO())
            needed = [*holds, *[each for each in entries if each.kind == "copy"][:1]]
            self._blobs.delete([each for each in entries if each not in needed and each.made_at < old])
        elif all(each.made_at < old for each in entries):
            if own_holds:
                self._blobs.write(checksum, timed_name("free"), io.BytesIO())
                self._blobs.delete(own_holds)
            elif not holds:
                self._blobs.delete(entries)

    def _sweep_if_due(self, intake: Intake) -> None:
        """A sweep reads the whole log, so workers and restarts share one now and then."""
        folder = f"sweeps/{hold_name(self._bus.name).removesuffix('.hold')}"
        earlier = self._blobs.entries(folder)
        if not earlier or earlier[0].made_at < time.time() - self._sweep_every:
            self._blobs.write(folder, timed_name("swept"), io.BytesIO())
            self._blobs.delete(earlier)
            try:
                self.sweep(intake.stop)
            except Exception:
                self._blobs.delete(self._blobs.entries(folder))  # so that it is due again
                raise


@contextmanager
def _as_stream(content: object) -> Iterator[IO[bytes]]:
    if isinstance(content, os.PathLike):
        with open(content, "rb") as file:
            yield file
    elif isinstance(content, bytes | bytearray | memoryview):
        yield io.BytesIO(content)
    elif isinstance(content, str):
        raise TypeError("a str could be text or a file's name: put text.encode() or Path(name)")
    elif callable(getattr(content, "read", None)):
        yield content  # type: ignore[misc]
    else:
        cls: type = type(content)
        codec = json_codec(cls)
        if declared_fields(cls) is None:  # a list or dict does not tell what class `load` will ask for
            yield io.BytesIO(codec.encode(content))
        else:
            yield io.BytesIO(RoundTrip(cls, codec, is_limited=False).encode(content)[0])


@contextmanager
def _spooled(stream: IO[bytes]) -> Iterator[tuple[IO[bytes], str, int]]:
    """A private copy, which cannot change after it was measured, with its checksum and size."""
    digest = hashlib.sha256()
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
            copy.write(chunk)
        size = copy.tell()
        copy.seek(0)
        yield copy, digest.hexdigest(), size
