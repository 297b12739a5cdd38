"""Recognises a file that had bad rows when it comes again, mended.

Records with no id of their own get one from their file's digest, which any mending changes. So such
a file leaves a note with a mark for each record. A namesake with as many records, and the same ones
wherever both are good, takes over its ids, and only the mended rows are new.
"""

import hashlib
import io
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from postroad.core.errors import InvalidMessage
from postroad.core.outgoing import Outgoing
from postroad.endpoints import disk, spool

_MARK = 8  # bytes
_BAD = bytes(_MARK)


class MendedFiles:
    """The notes on files of one name. Its user holds the source's lock."""

    def __init__(self, folder: Path, name: str, retention: float) -> None:
        self._folder = folder
        self._name = name
        self._retention = retention

    def earlier_digest(self, checked: IO[bytes], digest: str, has_bad_rows: bool) -> str:
        """What the file's ids start with, the same at every reading. Raises `InvalidMessage` if in doubt."""
        self._forget_old()
        notes = {path.suffix[1:]: path.read_bytes() for path in sorted(self._folder.glob(f"{self._name}.*"))}
        marks = _marks(checked, digest) if notes or has_bad_rows else b""
        if not any(marks):
            return digest
        for earlier in sorted(notes, key=lambda each: each != digest):
            if merged := _merged(notes[earlier], marks):
                self._note(earlier, merged)
                return earlier
        if any(_is_shortened(noted, marks) for noted in notes.values()):
            raise InvalidMessage(
                "it has all the rows that an earlier file of this name has sent, in other places: "
                "drop only the mended rows, or rename it to send every row"
            )
        if has_bad_rows:
            self._note(digest, marks)
        return digest

    def _note(self, digest: str, marks: bytes) -> None:
        disk.make_durably(self._folder)
        draft = self._folder / f"draft-{self._name}"
        disk.write_durably(draft, io.BytesIO(marks))
        disk.move_durably(draft, self._folder / f"{self._name}.{digest}")

    def _forget_old(self) -> None:
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - self._retention:
                    path.unlink()


def renumbered(chunk: list[Outgoing], digest: str, earlier: str) -> list[Outgoing]:
    if earlier != digest:
        for message in chunk:
            if _is_numbered(message, digest):
                message.id = earlier + message.id.removeprefix(digest)
    return chunk


def _is_numbered(message: Outgoing, digest: str) -> bool:
    return message.invalid is None and message.id.startswith(f"{digest}-")


def _marks(checked: IO[bytes], digest: str) -> bytes:
    """A record with an id of its own needs no telling apart, and is marked like a bad one."""
    marks = bytearray()
    for chunk in spool.chunks(checked):
        for each in chunk:
            marks += hashlib.sha256(each.body or b"").digest()[:_MARK] if _is_numbered(each, digest) else _BAD
    return bytes(marks)


def _each(marks: bytes) -> Iterator[bytes]:
    return (marks[at : at + _MARK] for at in range(0, len(marks), _MARK))


def _good(marks: bytes) -> Iterable[bytes]:
    return (mark for mark in _each(marks) if mark != _BAD)


def _merged(noted: bytes, marks: bytes) -> bytes | None:
    """The good records of both, if they are versions of one file."""
    if len(noted) != len(marks):
        return None
    merged, shares_any = bytearray(), False
    for old, new in zip(_each(noted), _each(marks), strict=True):
        if old != new and _BAD not in (old, new):
            return None
        shares_any = shares_any or old == new != _BAD
        merged += new if old == _BAD else old
    return bytes(merged) if shares_any else None


def _is_shortened(noted: bytes, marks: bytes) -> bool:
    """Whether it looks like the noted file with bad rows taken out."""
    remaining = _each(marks)
    return (
        len(marks) < len(noted) and _BAD in _each(noted) and all(mark in remaining for mark in _good(noted))
    )
