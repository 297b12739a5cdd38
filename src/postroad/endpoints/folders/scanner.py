"""Finds the files in a folder that are completely written."""

import posixpath
import time

from postroad.endpoints.files import matches
from postroad.endpoints.folders.storage.protocol import Entry, Folder

QUIET_IF_UNKNOWN = 30.0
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
        self.is_settling = False  # Whether a file is waiting only for its quiet period to end.
        self.problem: str | None = None

    def wants(self, name: str) -> bool:
        is_temporary = name.startswith((".", "~")) or name.lower().endswith(_TEMPORARY)
        return not is_temporary and matches(name, self._pattern)

    def complete_files(self) -> list[Entry]:
        """The files to read now, oldest first."""
        # Links are skipped because they could point to any file that the worker may read.
        files = [each for each in self._folder.entries(self._folder.root) if each.kind == "file"]
        now = time.monotonic()
        self._since = {each: self._since.get(each, now) for each in sorted(files) if self.wants(each.name)}
        self.is_settling, self.problem = False, None
        ready = []
        for entry, since in self._since.items():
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
            elif now - since >= self._quiet_for(is_open):
                ready.append(entry)
            else:
                self.is_settling = True
                break  # Stop here, so that no newer file overtakes this one.
        return ready

    def _quiet_for(self, is_open: bool | None) -> float:
        if self._quiet is not None:
            return self._quiet
        return QUIET_IF_UNKNOWN if is_open is None else self._folder.quiet_if_closed
