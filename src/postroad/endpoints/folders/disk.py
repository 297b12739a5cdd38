"""Steps on a file system that outlast a crash or a power cut."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

OWN_FOLDER = ".postroad"  # inside a partner's folder, since a rename cannot leave its file system

_LONGEST_STEM = 200  # bytes, which leaves room for a time and a suffix


def write_durably(path: Path, content: IO[bytes]) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())


def move_durably(source: Path, target: Path) -> None:
    source.rename(target)
    sync(target.parent)
    if source.parent != target.parent:
        sync(source.parent)


def make_durably(folder: Path) -> None:
    if not folder.is_dir():
        make_durably(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def free_path(folder: Path, name: str) -> Path:
    """`name` in the folder, or, if that is taken, the name with the time before its suffix."""
    path = folder / name
    stem, suffix = os.fsdecode(os.fsencode(path.stem)[:_LONGEST_STEM]), path.suffix[:8]
    while os.path.lexists(path):
        path = folder / f"{stem}-{datetime.now(UTC):%Y%m%dT%H%M%S%f}{suffix}"
    return path


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Gives whether the lock is held. It ends with its process, and NFS shares it among machines."""
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_held = True
        except BlockingIOError:
            is_held = False
        yield is_held
