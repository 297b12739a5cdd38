"""Tells which of a folder's files are whole."""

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

# The names under which programs upload, download and edit.
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")


class Look(NamedTuple):
    """Differs after any write. Files are read in its order."""

    modified: int
    name: str
    size: int
    inode: int

    @classmethod
    def of(cls, name: str, status: os.stat_result) -> "Look":
        return cls(status.st_mtime_ns, name, status.st_size, status.st_ino)


class Arrivals:
    def __init__(self, folder: Path, pattern: str, quiet: float | None) -> None:
        self._folder = folder
        self._pattern = pattern.lower()
        self._quiet = quiet
        self._since: dict[Look, float] = {}  # by this machine's clock, as the writer's may differ
        self.is_settling = False  # a file needs only a little more time
        self.problem: str | None = None

    def wants(self, name: str) -> bool:
        name = name.lower()
        is_temporary = name.startswith((".", "~")) or name.endswith(_TEMPORARY)
        return not is_temporary and fnmatchcase(name, self._pattern)

    def whole(self) -> list[Look]:
        """The files to read now, oldest first."""
        now = time.monotonic()
        self._since = {look: self._since.get(look, now) for look in sorted(self._looks())}
        self.is_settling, self.problem = False, None
        can_tell = bool(self._since) and self._can_tell_writers()
        ready = []
        for look, since in self._since.items():
            try:
                is_open = _has_writer(self._folder / look.name, can_tell)
            except FileNotFoundError:
                continue
            except PermissionError:
                self.problem = f"{look.name!r} may not be read: let the worker's user read it"
                continue
            if is_open:
                if now - since > _STALLED:
                    self.problem = f"{look.name!r} has long been open for writing: close or remove it"
            elif now - since >= self._quiet_for(is_open):
                ready.append(look)
            else:
                self.is_settling = True
                break  # so that no later file overtakes it
        return ready

    def _quiet_for(self, is_open: bool | None) -> float:
        if self._quiet is not None:
            return self._quiet
        return QUIET_IF_UNKNOWN if is_open is None else QUIET_IF_CLOSED

    def _looks(self) -> list[Look]:
        looks = []
        with os.scandir(self._folder) as entries:
            for entry in entries:
                try:
                    # A link could lead to any file that the worker may read.
                    if self.wants(entry.name) and entry.is_file(follow_symlinks=False):
                        looks.append(Look.of(entry.name, entry.stat(follow_symlinks=False)))
                except FileNotFoundError:
                    pass
        return looks

    def _can_tell_writers(self) -> bool:
        """Network file systems refuse a lease even on a file that nobody has open."""
        probe = self._folder / disk.OWN_FOLDER / "probe"
        os.close(os.open(probe, os.O_RDONLY | os.O_CREAT, 0o666))
        return _has_writer(probe, True) is False


def open_plain(path: str | Path, flags: int = os.O_RDONLY) -> int:
    """Follows no link, and does not wait for the other end of a pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _has_writer(path: Path, can_tell: bool) -> bool | None:
    """Linux gives a file's owner a read lease only while nobody has it open for writing."""
    descriptor = open_plain(path)
    try:
        if sys.platform != "linux" or not can_tell:
            return None
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # a writer's SIGIO would end this process
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return False
    except OSError as error:
        return True if isinstance(error, BlockingIOError) else None
    finally:
        os.close(descriptor)
