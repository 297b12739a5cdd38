"""Recognises a file that had bad rows when it comes again, mended.

Records with no id of their own get one from their file's digest, which any mending changes. So such
a file leaves a note with a mark for each record. A namesake with as many records, and the same ones
wherever both are good, takes over its ids, and only the mended rows are new. A file that merely
resembles it could be a mending or new business, so a person has to say which.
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

ALL_ROWS = "all-rows"  # in a file's name, this says that it is no mending


class _Note(msgspec.Struct):
    name: str
    digest: str
    rows: list[int]  # a mark for each record, or 0 if it is bad or has an id of its own
    bad: set[int]  # the marks of the bad records for which a mending may yet come


class MendedFiles:
    """The notes on the files of one channel. Its user holds the source's lock."""

    def __init__(self, folder: Path, retention: float) -> None:
        self._folder = folder
        self._retention = retention

    def earlier_digest(self, file: ArrivedFile, checked: IO[bytes]) -> str:
        """What the file's ids start with, the same at every reading. Raises `InvalidMessage` if in doubt."""
        if not (file.has_bad_rows or next(self._notes(file.digest), None)):
            return file.digest
        new = _note_on(file, checked)
        if not (good := set(new.rows) - {0}):
            return file.digest
        resembled = []
        for old in self._notes(file.digest):
            if old.name == new.name and (rows := _merged(old.rows, new.rows)):
                if old.digest != new.digest:
                    log.warning(
                        "%s is taken for its namesake, mended: only its mended rows are sent", new.name
                    )
                self._keep(_Note(old.name, old.digest, rows, new.bad if 0 in rows else set()))
                return old.digest
            if old.bad - new.bad and _is_half_alike(old, good):
                resembled.append(old)
        for old in resembled:
            if ALL_ROWS not in new.name.lower():
                raise InvalidMessage(
                    f"it may be a mending of {old.name}, whose good rows were sent and would be doubled: "
                    f"drop only the mended rows or, if every row is new, put {ALL_ROWS} in its name"
                )
            self._keep(msgspec.structs.replace(old, bad=set()))
        if new.bad:
            self._keep(new)
        return file.digest

    def _notes(self, own: str) -> Iterator[_Note]:
        """The file's own first. Those past the retention period are deleted."""
        for path in sorted(self._folder.glob("*.note"), key=lambda path: (path.stem != own, path)):
            with suppress(FileNotFoundError):  # a source with another pattern was quicker
                if path.stat().st_mtime < time.time() - self._retention:
                    path.unlink()
                else:
                    yield msgspec.msgpack.decode(path.read_bytes(), type=_Note)

    def _keep(self, note: _Note) -> None:
        disk.make_durably(self._folder)
        draft = self._folder / f"{note.digest}.draft"
        disk.write_durably(draft, io.BytesIO(msgspec.msgpack.encode(note)))
        disk.move_durably(draft, draft.with_suffix(".note"))


def renumbered(chunk: list[Outgoing], digest: str, earlier: str) -> list[Outgoing]:
    if earlier != digest:
        for message in chunk:
            if _is_numbered(message, digest):
                message.id = earlier + message.id.removeprefix(digest)
    return chunk


def _is_numbered(message: Outgoing, digest: str) -> bool:
    return message.invalid is None and message.id.startswith(f"{digest}-")


def _note_on(file: ArrivedFile, checked: IO[bytes]) -> _Note:
    note = _Note(file.name, file.digest, [], set())
    for chunk in spool.chunks(checked):
        for each in chunk:
            mark = int.from_bytes(hashlib.sha256(each.body or b"").digest()[:8])
            note.rows.append(mark if _is_numbered(each, file.digest) else 0)
            if each.invalid is not None:
                note.bad.add(mark)
    return note


def _merged(old: list[int], new: list[int]) -> list[int] | None:
    """The good records of both, if they are versions of one file."""
    if len(old) != len(new):
        return None
    agreements = {before == after for before, after in zip(old, new, strict=True) if before and after}
    return [before or after for before, after in zip(old, new, strict=True)] if agreements == {True} else None


def _is_half_alike(old: _Note, good: set[int]) -> bool:
    """Whether the rows in common are half of each file, leaving out those that were bad."""
    sent = set(old.rows) - {0}
    return 2 * len(sent & good) >= max(len(sent), len(good) - old.rows.count(0))
