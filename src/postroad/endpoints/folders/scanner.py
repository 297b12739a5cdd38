"""Finds the files in a folder that are completely written."""

import fcntl
import os
import signal
import sys
import time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from postroad.endpoints.folders import disk

QUIET_IF_CLOSED = 2.0
QUIET_IF_UNKNOWN = 30.0
_STALLED = 600.0

# The suffixes that programs use while they upload, download or edit a file.
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


class FileState(NamedTuple):
    """Changes with any write to the file. Files are read in the sort order of this tuple."""

    modified: int
    name: str
    size: int
    inode: int

    @classmethod
    def of(cls, name: str, status: os.stat_result) -> "FileState":
        return cls(status.st_mtime_ns, name, status.st_size, status.st_ino)


class FolderScanner:
    def __init__(self, folder: Path, pattern: str, quiet: float | None) -> None:
        self._folder = folder
        self._pattern = pattern.lower()
        self._quiet = quiet
        # When each state was first seen, by this machine's clock because the writer's may differ.
        self._since: dict[FileState, float] = {}
        self.is_settling = False  # Whether a file is waiting only for its quiet period to end.
        self.problem: str | None = None

    def wants(self, name: str) -> bool:
        name = name.lower()
        is_temporary = name.startswith((".", "~")) or name.endswith(_TEMPORARY)
        return not is_temporary and fnmatchcase(name, self._pattern)

    def complete_files(self) -> list[FileState]:
        """The files to read now, oldest first."""
        now = time.monotonic()
        self._since = {state: self._since.get(state, now) for state in sorted(self._file_states())}
        self.is_settling, self.problem = False, None
        can_detect = bool(self._since) and self._can_detect_writers()
        ready = []
        for state, since in self._since.items():
            try:
                is_open = _has_writer(self._folder / state.name, can_detect)
            except FileNotFoundError:
                continue
            except PermissionError:
                self.problem = f"{state.name!r} may not be read: let the worker's user read it"
                continue
            if is_open:
                if now - since > _STALLED:
                    self.problem = f"{state.name!r} has long been open for writing: close or remove it"
            elif now - since >= self._quiet_for(is_open):
                ready.append(state)
            else:
                self.is_settling = True
                break  # Stop here, so that no newer file overtakes this one.
        return ready

    def _quiet_for(self, is_open: bool | None) -> float:
        if self._quiet is not None:
            return self._quiet
        return QUIET_IF_UNKNOWN if is_open is None else QUIET_IF_CLOSED

    def _file_states(self) -> list[FileState]:
        states = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                try:
                    # Links are skipped because they could point to any file that the worker may read.
                    if self.wants(entry.name) and entry.is_file(follow_symlinks=False):
                        states.append(FileState.of(entry.name, entry.stat(follow_symlinks=False)))
                except FileNotFoundError:
                    pass
        return states

    def _can_detect_writers(self) -> bool:
        """Try a lease on a file of our own, since network file systems refuse one even if nobody writes."""
        probe = self._folder / disk.OWN_FOLDER / "probe"
        os.close(os.open(probe, os.O_RDONLY | os.O_CREAT, 0o666))
        return _has_writer(probe, True) is False


def open_no_follow(path: str | Path, flags: int = os.O_RDONLY) -> int:
    """Open a file without following a link, and without blocking on a named pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _has_writer(path: Path, can_detect: bool) -> bool | None:
    """Whether the file is open for writing, or None if that cannot be known.

    Linux grants a file's owner a read lease only while nobody has the file open for writing.
    """
    descriptor = open_no_follow(path)
    try:
        if sys.platform != "linux" or not can_detect:
            return None
        # A writer breaks the lease with a signal, and the default SIGIO would kill this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return False
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    finally:
        os.close(descriptor)
