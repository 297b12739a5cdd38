"""A folder on this machine, or on a network file system that it has mounted."""

import errno
import fcntl
import os
import shutil
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from postroad.core.messages.ids import new_id
from postroad.endpoints.files import digest_of
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.storage.protocol import Entry, Folder
from postroad.endpoints.polling import StoreLock


class LocalFolder(Folder):
    every = 0.2

    def __init__(self, path: str) -> None:
        root = os.path.abspath(path)
        super().__init__(Path(root), root, "")

    def entries(self, folder: str) -> list[Entry]:
        try:
            names = os.listdir(folder)
        except FileNotFoundError:
            return []
        return [entry for name in names if (entry := self.stat(f"{folder}/{name}"))]

    def stat(self, path: str) -> Entry | None:
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return None
        mode = status.st_mode
        return Entry(
            status.st_mtime,
            os.path.basename(path),
            status.st_size,
            str(status.st_ino),
            "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else "other",
        )

    def has_writer(self, path: str) -> bool | None:
        is_leased = _can_lease(path)
        return None if is_leased is None or not self._can_detect_writers() else not is_leased

    def _can_detect_writers(self) -> bool:
        """Try a lease on a file of our own, since network file systems refuse one even if nobody writes."""
        probe = f"{self.own}/probe"
        os.close(os.open(probe, os.O_RDONLY | os.O_CREAT, 0o666))
        return bool(_can_lease(probe))

    def make_folder(self, path: str) -> None:
        disk.make_durably(Path(path))

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb", opener=_open_no_follow)

    def write(self, path: str, content: bytes, is_durable: bool = False) -> None:
        if is_durable:
            disk.write_durably(Path(path), BytesIO(content))
        else:
            Path(path).write_bytes(content)

    def add(self, folder: str, name: str, content: IO[bytes]) -> None:
        """Save a file from elsewhere, atomically and without overwriting anything."""
        self.make_folder(self.own)
        draft = f"{self.own}/{new_id()}"
        try:
            disk.write_durably(Path(draft), content)
            self.move_into(draft, folder, name)
        finally:
            self.remove(draft)

    def rename(self, source: str, target: str) -> None:
        with disk.locked(Path(self.own, "lock"), wait=True):
            if os.path.lexists(target):
                raise FileExistsError(target)
            try:
                disk.move_durably(Path(source), Path(target))
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                with self.open(source) as file:  # The archive is on another file system.
                    disk.write_atomically(Path(target), Path(target).with_name(f".{new_id()}"), file)
                os.unlink(source)

    def remove(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)

    def remove_folder(self, path: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(path)

    def remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(folder)

    @contextmanager
    def reader_lock(self, pattern: str, in_store: StoreLock) -> Iterator[Callable[[], bool]]:
        """The file system's lock is free at once after a crash, and also holds between stores."""
        with disk.locked(Path(self.own, f"lock-{digest_of(pattern)}"), wait=False) as is_held:
            yield lambda: is_held


def _open_no_follow(path: str, flags: int = os.O_RDONLY) -> int:
    """Open a file without following a link, and without blocking on a named pipe."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _can_lease(path: str) -> bool | None:
    """Linux grants a file's owner a read lease only while nobody has the file open for writing."""
    descriptor = _open_no_follow(path)
    try:
        if sys.platform != "linux":
            return None
        # A writer breaks the lease with a signal, and the default SIGIO would kill this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        return True
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    finally:
        os.close(descriptor)
