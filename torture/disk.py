"""A folder for a store, in which writes can be made to fail."""

import os
import resource
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

_FULL_SIZE = "size=8g"  # a ceiling: only what is written takes memory
_HEADROOM = 32 * 2**20


def _mount(*arguments: str | Path) -> bool:
    return subprocess.run(["mount", *arguments], capture_output=True).returncode == 0


class Disk:
    """Mounts a tmpfs that it can fill. Where mounting is not allowed, it limits the writers' file size."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __enter__(self) -> Self:
        self.folder.mkdir()
        self.folder.chmod(0o1777)  # PostgreSQL may run as another user
        self._is_mounted = _mount("-t", "tmpfs", "-o", _FULL_SIZE, "postroad-torture", self.folder)
        self.method = "a full tmpfs" if self._is_mounted else "a file size limit"
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_mounted:
            subprocess.run(["umount", "--lazy", self.folder], check=True)
        shutil.rmtree(self.folder)

    def full(self, writers: Callable[[], Iterable[int]]):
        return self._filled() if self._is_mounted else _limited(writers)

    @contextmanager
    def _filled(self) -> Iterator[None]:
        filler = self.folder / "filler"
        size = shutil.disk_usage(self.folder).used + _HEADROOM
        subprocess.run(["mount", "-o", f"remount,size={size}", self.folder], check=True)
        try:
            with suppress(OSError), filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
            yield
        finally:
            _mount("-o", f"remount,{_FULL_SIZE}", self.folder)
            filler.unlink(missing_ok=True)


@contextmanager
def _limited(writers: Callable[[], Iterable[int]]) -> Iterator[None]:
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size: int) -> None:
        for pid in writers():
            with suppress(ProcessLookupError):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, usual[1]))

    limit(os.sysconf("SC_PAGE_SIZE"))
    try:
        yield
    finally:
        limit(usual[0])
        limit(usual[0])  # for a child that was forked during the first pass
