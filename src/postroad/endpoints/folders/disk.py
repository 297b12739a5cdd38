"""File system operations that survive a crash or a power cut."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def write_durably(path: Path, content: IO[bytes]) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, draft: Path, content: IO[bytes]) -> None:
    """Write to `draft` and rename it to `path`, so that no reader sees a partial file."""
    make_durably(path.parent)
    write_durably(draft, content)
    move_durably(draft, path)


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


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[bool]:
    """Yield whether the lock was acquired. It is released if the process dies, and it works across NFS."""
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_held = True
        except BlockingIOError:
            is_held = False
        yield is_held
