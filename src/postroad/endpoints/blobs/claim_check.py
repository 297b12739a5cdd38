"""The claim check pattern: large content is kept outside the store while a message refers to it."""

import hashlib
import io
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event
from typing import IO, Any, TypeVar

from postroad.bus import Bus
from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError
from postroad.core.messages.blobs import PREFIX, REFERENCE, Blob
from postroad.core.runs.signals import Reject
from postroad.core.serialization.codecs import json_codec
from postroad.core.serialization.members import declared_fields
from postroad.core.serialization.round_trip import RoundTrip
from postroad.endpoints.blobs.erasure import BlobEraser
from postroad.endpoints.blobs.references import referenced
from postroad.endpoints.blobs.storage import BlobStore, hold_name, timed_name
from postroad.endpoints.maintenance import MaintenanceTask
from postroad.sending.intake import Intake

Content = TypeVar("Content")

_IN_MEMORY = 4 * 1024 * 1024
_SWEEPS_PER_GRACE = 4
_ERASURE_POLL = 2.0  # seconds


class ClaimCheck:
    """Keeps large content in a folder or on S3, so that messages carry only a `Blob`.

    Its methods block, and raise `MissingExtra` if the `blobs` or `s3` extra is needed but not installed.

    Args:
        bus: The bus whose messages refer to the blobs. Its workers delete unreferenced blobs.
        url: A folder, or `s3://bucket/prefix`.
        grace: The least time for which an unreferenced blob is kept. It must be longer than any transaction
            that sends a blob.
        **options: Passed to fsspec, such as `endpoint_url`.

    Raises:
        DeclarationError: `grace` is not a duration of at least a second.
    """

    def __init__(
        self, bus: Bus, url: str | os.PathLike[str], *, grace: Duration = timedelta(days=1), **options: Any
    ) -> None:
        self._bus = bus
        self._blobs = BlobStore(url, options)
        self._grace = seconds("grace=", grace, DeclarationError)
        if self._grace < 1:
            raise DeclarationError("grace= must outlast the longest transaction that sends a blob")
        self._sweep_every = self._grace / _SWEEPS_PER_GRACE
        self._eraser = BlobEraser(self._blobs, self._grace)
        bus.add_source(MaintenanceTask("claim check", min(self._sweep_every, 600), self._sweep_if_due))
        bus.add_source(MaintenanceTask("erased blobs", _ERASURE_POLL, self._delete_erased))

    def put(self, content: object) -> Blob:
        """Store content.

        Args:
            content: Bytes, a `Path`, a binary stream (read from its current position), or a dataclass or
                model, which is stored as JSON.

        Returns:
            The blob to put in a message.

        Raises:
            TypeError: `content` is a `str`, which could be either text or a file's name.
            InvalidMessage: An object would not be read back from JSON unchanged.
        """
        with _as_stream(content) as stream, _spooled(stream) as (copy, checksum, size):
            self._blobs.write(checksum, hold_name(self._bus.name), io.BytesIO(b"%f" % time.time()))
            if not self._has_fresh_copy(checksum):
                self._blobs.write(checksum, timed_name("copy"), copy)
        return Blob(PREFIX + checksum, size)

    def _has_fresh_copy(self, checksum: str) -> bool:
        """Only a recent copy can be reused, because a running sweep might delete an older one."""
        copies = self._blobs.copies(checksum)
        if not copies or copies[0].made_at < time.time() - self._sweep_every:
            return False
        with self._blobs.open(copies[0]) as stored, _spooled(stored) as (_, found, _):
            return found == checksum

    @contextmanager
    def open(self, blob: Blob) -> Iterator[IO[bytes]]:
        """Open a blob's content in a `with` block, after verifying its checksum.

        Args:
            blob: A blob from `put`.

        Yields:
            A seekable binary stream.

        Raises:
            FileNotFoundError: The content is not in this claim check.
            Reject: The reference is malformed, or the content does not match its checksum.
        """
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
        """Read a blob's content into memory.

        Args:
            blob: A blob from `put`.

        Returns:
            The content.

        Raises:
            FileNotFoundError: The content is not in this claim check.
            Reject: The reference is malformed, or the content does not match its checksum.
        """
        with self.open(blob) as stream:
            return stream.read()

    def load(self, blob: Blob, cls: type[Content]) -> Content:
        """Read a blob that was stored from a dataclass or model.

        Args:
            blob: A blob from `put`.
            cls: The class to decode the JSON as.

        Returns:
            The instance.

        Raises:
            FileNotFoundError: The content is not in this claim check.
            Reject: The reference is malformed, or the content does not match its checksum.
            InvalidMessage: The content does not match `cls`.
        """
        content: Content = json_codec(cls).decode(self.read(blob))
        return content

    def sweep(self, stop: Event | None = None) -> None:
        """Delete the blobs that nothing refers to any more. Workers do this periodically.

        Deletion takes two sweeps, at least `grace` apart. The first releases the holds of this store's buses.
        The second deletes the blob if no other store holds it. So a reference that the first sweep missed,
        because it was in an open transaction or a broker, still saves the blob.

        Args:
            stop: An event that ends the sweep early when it is set.
        """
        stop = stop or Event()
        old = time.time() - self._grace  # Fixed before the search, which may take long.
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

    def _delete_erased(self, intake: Intake) -> None:
        self._eraser.work(self._bus.store, intake.stop)

    def _sweep_if_due(self, intake: Intake) -> None:
        """A sweep reads the whole log, so a marker file limits all workers to one sweep per interval."""
        folder = f"sweeps/{hold_name(self._bus.name).removesuffix('.hold')}"
        earlier = self._blobs.entries(folder)
        if not earlier or earlier[0].made_at < time.time() - self._sweep_every:
            self._blobs.write(folder, timed_name("swept"), io.BytesIO())
            self._blobs.delete(earlier)
            try:
                self.sweep(intake.stop)
            except Exception:
                self._blobs.delete(self._blobs.entries(folder))  # Makes the sweep due again.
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
        # A list or dict does not say which class `load` will ask for, so no round trip is checked.
        if declared_fields(cls) is None:
            yield io.BytesIO(codec.encode(content))
        else:
            yield io.BytesIO(RoundTrip(cls, codec, is_limited=False).encode(content)[0])


@contextmanager
def _spooled(stream: IO[bytes]) -> Iterator[tuple[IO[bytes], str, int]]:
    """Yield a private copy with its checksum and size. The copy cannot change after it was hashed."""
    digest = hashlib.sha256()
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
            copy.write(chunk)
        size = copy.tell()
        copy.seek(0)
        yield copy, digest.hexdigest(), size
