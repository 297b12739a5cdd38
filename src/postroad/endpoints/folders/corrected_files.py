"""Recognises the corrected version of a file that had bad rows, so that no good row is sent twice.

A record without an id of its own gets one from its file's digest, which any correction changes. So a file
with bad rows leaves a fingerprint: a hash of each record. A later file is its correction if it has the same
name, as many records, and equal records wherever both are good. It reuses the earlier ids, so only the
corrected rows are new. A file that is merely similar could be a correction or new data, so it is refused
until a person says which.
"""

import hashlib
import io
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.messages.outgoing import Outgoing
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.arrived_file import ArrivedFile
from postroad.sending import spool
from postroad.telemetry.logs import log

ALL_ROWS = "all-rows"  # In a file's name, this marks the file as new data and not a correction.


class _Fingerprint(msgspec.Struct):
    name: str
    digest: str
    rows: list[int]  # A hash of each record, or 0 if the record is bad or has its own id.
    bad: set[int]  # The hashes of the bad records that may still be corrected.


class CorrectedFiles:
    """The fingerprints of one channel's files. The caller must hold the source's lock."""

    def __init__(self, folder: Path, retention: float) -> None:
        self._folder = folder
        self._retention = retention

    def earlier_digest(self, file: ArrivedFile, checked: IO[bytes]) -> str:
        """Return the prefix for the file's ids, which is the same each time that the file is read.

        Raises `InvalidMessage` if it is unclear whether the file is a correction.
        """
        if not (file.has_bad_rows or next(self._fingerprints(file.digest), None)):
            return file.digest
        new = _fingerprint_of(file, checked)
        if not (good := set(new.rows) - {0}):
            return file.digest
        resembled = []
        for old in self._fingerprints(file.digest):
            if old.name == new.name and (rows := _merged(old.rows, new.rows)):
                if old.digest != new.digest:
                    log.warning("%s corrects an earlier file: only its corrected rows are sent", new.name)
                self._save(_Fingerprint(old.name, old.digest, rows, new.bad if 0 in rows else set()))
                return old.digest
            if old.bad - new.bad and _is_similar(old, good):
                resembled.append(old)
        for old in resembled:
            if ALL_ROWS not in new.name.lower():
                raise InvalidMessage(
                    f"it may be a mending of {old.name}, whose good rows would be sent twice: "
                    f"drop only the corrected rows or, if every row is new, put {ALL_ROWS} in its name"
                )
            self._save(msgspec.structs.replace(old, bad=set()))
        if new.bad:
            self._save(new)
        return file.digest

    def _fingerprints(self, own: str) -> Iterator[_Fingerprint]:
        """Yield the fingerprints, the file's own first, and delete those past the retention period."""
        for path in sorted(self._folder.glob("*.note"), key=lambda path: (path.stem != own, path)):
            with suppress(FileNotFoundError):  # A source with another pattern deleted it first.
                if path.stat().st_mtime < time.time() - self._retention:
                    path.unlink()
                else:
                    yield msgspec.msgpack.decode(path.read_bytes(), type=_Fingerprint)

    def _save(self, fingerprint: _Fingerprint) -> None:
        path = self._folder / f"{fingerprint.digest}.note"
        disk.write_atomically(
            path, path.with_suffix(".draft"), io.BytesIO(msgspec.msgpack.encode(fingerprint))
        )


def renumbered(chunk: list[Outgoing], digest: str, earlier: str) -> list[Outgoing]:
    if earlier != digest:
        for message in chunk:
            if _is_numbered(message, digest):
                message.id = earlier + message.id.removeprefix(digest)
    return chunk


def _is_numbered(message: Outgoing, digest: str) -> bool:
    return message.invalid is None and message.id.startswith(f"{digest}-")


def _fingerprint_of(file: ArrivedFile, checked: IO[bytes]) -> _Fingerprint:
    fingerprint = _Fingerprint(file.name, file.digest, [], set())
    for chunk in spool.chunks(checked):
        for each in chunk:
            row_hash = int.from_bytes(hashlib.sha256(each.body or b"").digest()[:8])
            fingerprint.rows.append(row_hash if _is_numbered(each, file.digest) else 0)
            if each.invalid is not None:
                fingerprint.bad.add(row_hash)
    return fingerprint


def _merged(old: list[int], new: list[int]) -> list[int] | None:
    """The hashes of the good records of both files, or None if they are not versions of one file."""
    if len(old) != len(new):
        return None
    agreements = {before == after for before, after in zip(old, new, strict=True) if before and after}
    return [before or after for before, after in zip(old, new, strict=True)] if agreements == {True} else None


def _is_similar(old: _Fingerprint, good: set[int]) -> bool:
    """Whether the files share at least half of their rows, not counting rows that were bad."""
    sent = set(old.rows) - {0}
    return 2 * len(sent & good) >= max(len(sent), len(good) - old.rows.count(0))
