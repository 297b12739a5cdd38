"""Finds the files in a folder that are completely written."""

import posixpath
import time

from postroad.endpoints.files import matches
from postroad.endpoints.folders.storage.protocol import Entry, Folder

QUIET_IF_UNKNOWN = 30.0
_QUIET_AT_BLOCK_END = 900.0
_SKIP_FOR = 10.0
_STALLED = 600.0

# The suffixes that programs use while they upload, download or edit a file.
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


class FolderScanner:
    def __init__(self, folder: Folder, pattern: str, quiet: float | None) -> None:
        self._folder = folder
        self._pattern = pattern
        self._quiet = quiet
        # When each state was first seen, by this machine's clock because the writer's may differ.
        self._since: dict[Entry, float] = {}
        self._skipped: dict[Entry, tuple[float, str]] = {}  # until when, and why
        self.is_settling = False  # Whether a file is waiting only for its quiet period to end.
        self.problem: str | None = None

    def wants(self, name: str) -> bool:
        is_temporary = name.startswith((".", "~")) or name.lower().endswith(_TEMPORARY)
        return not is_temporary and matches(name, self._pattern)

    def skip(self, entry: Entry, why: str) -> None:
        """Leave a file alone for a while, so that it blocks no later one."""
        self.problem = f"{entry.name!r} {why}"
        self._skipped[entry] = time.monotonic() + _SKIP_FOR, self.problem

    def complete_files(self) -> list[Entry]:
        """The files to read now, oldest first."""
        # Links are skipped because they could point to any file that the worker may read.
        files = [each for each in self._folder.entries(self._folder.root) if each.kind == "file"]
        now = time.monotonic()
        self._since = {each: self._since.get(each, now) for each in sorted(files) if self.wants(each.name)}
        self.is_settling, self.problem = False, None
        self._skipped = {entry: skipped for entry, skipped in self._skipped.items() if skipped[0] > now}
        ready = []
        for entry, since in self._since.items():
            if entry in self._skipped:
                self.problem = self._skipped[entry][1]
                continue
            try:
                is_open = self._folder.has_writer(posixpath.join(self._folder.root, entry.name))
            except FileNotFoundError:
                continue
            except PermissionError:
                self.problem = f"{entry.name!r} may not be read: let the worker's user read it"
                continue
            if is_open:
                if now - since > _STALLED:
                    self.problem = f"{entry.name!r} has long been open for writing: close or remove it"
            elif now - since >= self._quiet_for(entry, is_open):
                ready.append(entry)
            else:
                self.is_settling = True
                break  # Stop here, so that no newer file overtakes this one.
        return ready

    def _quiet_for(self, entry: Entry, is_open: bool | None) -> float:
        if self._quiet is not None:
            return self._quiet
        if is_open is not None:
            return self._folder.quiet_if_closed
        # Most clients upload in blocks of whole kibibytes, and only one finished file in 1,024 ends so.
        return QUIET_IF_UNKNOWN if entry.size % 1024 else _QUIET_AT_BLOCK_END
