"""A file that a source is reading, on its way from the partner's folder to the archive.

The file is moved to a hidden folder of its own before it is read. A new file with the same name can then
neither replace it nor be archived in its place, and after a crash it is found there.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from postroad.core.messages.ids import new_id
from postroad.endpoints.folders import disk


class ClaimedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._progress = path.with_name(".sent")  # Cannot clash, since hidden files are never claimed.
        self._crashes = path.with_name(".crashes")

    @classmethod
    def claim(cls, file: Path, reading: Path) -> Self:
        own = reading / f"{time.time_ns()}-{new_id()}"
        disk.make_durably(own)
        try:
            disk.move_durably(file, own / file.name)
        finally:
            with suppress(OSError):  # The folder is removed only if the move failed and left it empty.
                own.rmdir()
        return cls(own / file.name)

    @classmethod
    def unfinished_in(cls, reading: Path) -> list[Self]:
        return [cls(path) for path in sorted(reading.glob("*/[!.]*"))]

    @contextmanager
    def counting_crashes(self) -> Iterator[int]:
        """Yield how many processes in a row have died inside this block."""
        with self._crashes.open("ab", buffering=0) as counter:
            earlier = counter.tell()
            counter.write(b"x")
        try:
            yield earlier
        finally:
            self._crashes.unlink(missing_ok=True)

    def sent(self, digest: str) -> int:
        """A lower bound on this content's stored messages. Duplicate detection covers any beyond it."""
        with suppress(FileNotFoundError, ValueError):
            return int(self._progress.read_text().removeprefix(f"{digest} "))
        return 0

    def save_progress(self, digest: str, count: int) -> None:
        self._progress.write_text(f"{digest} {count}")

    def move_to(self, folder: Path) -> None:
        """Move the file to `folder` without overwriting anything, and delete its hidden folder."""
        disk.make_durably(folder)
        with disk.locked(self.path.parents[2] / "lock", wait=True):
            shutil.move(self.path, disk.free_path(folder, self.path.name))
        disk.sync(folder)
        shutil.rmtree(self.path.parent, ignore_errors=True)
