"""A file between its partner's folder and the archive.

It is moved to a hidden folder of its own before it is read. A new file of the same name can then
neither replace it nor be archived in its place, and after a crash it is found there.
"""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from postroad.core.messages.ids import new_id
from postroad.endpoints.folders import disk


class TakenFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._progress = path.with_name(".sent")  # no file with such a name is ever taken
        self._crashes = path.with_name(".crashes")

    @classmethod
    def take(cls, file: Path, reading: Path) -> "TakenFile":
        own = reading / f"{time.time_ns()}-{new_id()}"
        disk.make_durably(own)
        try:
            disk.move_durably(file, own / file.name)
        finally:
            with suppress(OSError):  # unless it is empty
                own.rmdir()
        return cls(own / file.name)

    @classmethod
    def left_in(cls, reading: Path) -> list["TakenFile"]:
        return [cls(path) for path in sorted(reading.glob("*/[!.]*"))]

    @contextmanager
    def counting_crashes(self) -> Iterator[int]:
        """Gives how many processes in a row have died in here."""
        with self._crashes.open("ab", buffering=0) as marks:
            earlier = marks.tell()
            marks.write(b"x")
        try:
            yield earlier
        finally:
            self._crashes.unlink(missing_ok=True)

    def sent(self, digest: str) -> int:
        """How many of this content's messages are stored, at least. Their ids cover the rest."""
        with suppress(FileNotFoundError, ValueError):
            return int(self._progress.read_text().removeprefix(f"{digest} "))
        return 0

    def note_sent(self, digest: str, count: int) -> None:
        self._progress.write_text(f"{digest} {count}")

    def move_to(self, folder: Path) -> None:
        """Let go of it, and overwrite nothing."""
        disk.make_durably(folder)
        with disk.locked(self.path.parents[2] / "lock", wait=True):
            shutil.move(self.path, disk.free_path(folder, self.path.name))
        disk.sync(folder)
        shutil.rmtree(self.path.parent, ignore_errors=True)
