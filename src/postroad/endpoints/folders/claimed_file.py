"""A file that a source is reading, on its way from the partner's folder to the archive.

The file is moved to a hidden folder of its own before it is read. A new file with the same name can then
neither replace it nor be archived in its place, and after a crash it is found there.
"""

import posixpath
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from postroad.core.messages.ids import new_id
from postroad.endpoints.folders.storage.local import LocalFolder
from postroad.endpoints.folders.storage.protocol import Entry, Folder
from postroad.endpoints.servers import ServerUnavailable

REFUSED = "refused"  # the folder in the archive

_PROGRESS_INTERVAL = 1.0  # seconds
_ABANDONED_AFTER = 3600.0  # seconds after which no source can still be moving a file into an empty claim


class ClaimedFile:
    def __init__(self, folder: Folder, claim: str, name: str) -> None:
        self._folder = folder
        self._claim = f"{reading_folder(folder)}/{claim}"
        self.name = name
        self.path = f"{self._claim}/{name}"
        self._progress = f"{self._claim}/.sent"  # Cannot clash, since hidden files are never claimed.
        self._crashes = f"{self._claim}/.crashes"
        self._saved_at = time.monotonic()

    @classmethod
    def claim(cls, folder: Folder, entry: Entry) -> Self | None:
        """Claim the file, unless it was removed or changed while earlier files were read."""
        path = posixpath.join(folder.root, entry.name)
        if not folder.is_unchanged(path, entry):
            return None
        claimed = cls(folder, f"{time.time_ns()}-{new_id()}", entry.name)
        folder.make_folder(claimed._claim)
        try:
            folder.rename(path, claimed.path)
        except OSError as error:
            folder.remove_if_empty(claimed._claim)
            if isinstance(error, FileNotFoundError):
                return None
            raise
        return claimed

    @classmethod
    def unfinished_in(cls, folder: Folder) -> list[Self]:
        """Oldest first. It also deletes what is left of claims that have no file."""
        found, reading = [], reading_folder(folder)
        for claim in sorted(each.name for each in folder.entries(reading) if each.kind == "folder"):
            names = [each.name for each in folder.entries(f"{reading}/{claim}") if each.name[0] != "."]
            found += [cls(folder, claim, name) for name in names]
            made_at = claim.partition("-")[0]
            if not names and made_at.isdecimal() and int(made_at) / 1e9 < time.time() - _ABANDONED_AFTER:
                for name in ".sent", ".crashes":
                    folder.remove(f"{reading}/{claim}/{name}")
                folder.remove_if_empty(f"{reading}/{claim}")
        return found

    @contextmanager
    def counting_crashes(self) -> Iterator[int]:
        """Yield how many processes in a row have died inside this block."""
        earlier = self._folder.read(self._crashes) or b""
        self._folder.write(self._crashes, earlier + b"x")
        try:
            yield len(earlier)
        finally:
            with suppress(ServerUnavailable):  # The file is checked, so its messages can be sent anyway.
                self._folder.remove(self._crashes)

    def sent(self, digest: str) -> int:
        """A lower bound on this content's stored messages. Duplicate detection covers any beyond it."""
        saved, _, count = (self._folder.read(self._progress) or b"").partition(b" ")
        return int(count) if saved == digest.encode() and count.isdigit() else 0

    def save_progress(self, digest: str, count: int) -> None:
        if time.monotonic() - self._saved_at > _PROGRESS_INTERVAL:
            with suppress(ServerUnavailable):
                self._folder.write(self._progress, f"{digest} {count}".encode())
            self._saved_at = time.monotonic()

    def move_to(self, target: Folder, *inside: str) -> str | None:
        """Move the file without overwriting anything. Returns its new path, if that is on the same server."""
        path, moved = posixpath.join(target.root, *inside), None
        name = f"{REFUSED}-" if self.name.lower() == REFUSED else self.name  # The archive needs that name.
        if isinstance(target, LocalFolder) and target.server != self._folder.server:
            target.make_folder(path)
            with self._folder.open(self.path) as content:
                target.add(path, name, content)
        else:
            self._folder.make_folder(path)
            moved = self._folder.move_into(self.path, path, name)
        self._folder.remove_folder(self._claim)
        return moved


def reading_folder(folder: Folder) -> str:
    return f"{folder.own}/reading"
