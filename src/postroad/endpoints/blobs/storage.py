"""Where a claim check keeps its blobs: a folder or a bucket, through fsspec.

Each blob has a folder that is named after its checksum, with these files:

- `TIME.copy`: the content. Every put may add a copy, so a put cannot race with a deletion.
- `BUS.hold`: that bus's store may have a message that refers to the blob. It has the time of the last put.
- `TIME.free`: a hold was released at that time.
"""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote

from postroad.core.errors import MissingExtra
from postroad.endpoints.folders import disk
from postroad.endpoints.servers import scheme_of

_CHECKSUM = re.compile("[0-9a-f]{64}")
_TIMED = re.compile(r"([0-9]{13})-[0-9a-f]+\.(copy|draft|free|swept)")


class Entry(NamedTuple):
    path: str
    name: str
    kind: str
    made_at: float  # Taken from the name, because file systems differ in what their timestamps mean.


def hold_name(bus: str) -> str:
    return f"{quote(bus, safe='')}.hold"


def timed_name(kind: str) -> str:
    return f"{time.time_ns() // 1_000_000:013}-{secrets.token_hex(6)}.{kind}"


class BlobStore:
    def __init__(self, url: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        self._url = os.fspath(url)
        self._is_local = scheme_of(self._url) in (None, "file")
        if self._is_local:
            self._url = os.path.abspath(self._url.removeprefix("file://"))
        self._options = {**options, "use_listings_cache": False, "skip_instance_cache": True}

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        try:
            import fsspec  # type: ignore[import-untyped]

            files, root = fsspec.url_to_fs(self._url, **self._options)
        except ImportError:
            if self._url.startswith("s3://"):
                raise MissingExtra("A claim check on S3", "s3") from None
            if self._is_local:
                raise MissingExtra("A claim check", "blobs") from None
            raise
        return files, root.rstrip("/")

    @property
    def _files(self) -> Any:
        return self._opened[0]

    def _list(self, path: str) -> list[str]:
        try:
            return [each.rstrip("/").rpartition("/")[2] for each in self._files.ls(path, detail=False)]
        except FileNotFoundError:
            return []

    def checksums(self) -> Iterator[str]:
        return filter(_CHECKSUM.fullmatch, self._list(self._opened[1]))

    def entries(self, folder: str) -> list[Entry]:
        """List a folder, newest first. Files of other programs are left out, and so never deleted."""
        path, entries = f"{self._opened[1]}/{folder}", []
        for name in sorted(self._list(path), reverse=True):
            if timed := _TIMED.fullmatch(name):
                entries.append(Entry(f"{path}/{name}", name, timed[2], int(timed[1]) / 1000))
            elif name.endswith(".hold"):
                entries.append(Entry(f"{path}/{name}", name, "hold", 0))
        return entries

    def copies(self, checksum: str) -> list[Entry]:
        return [each for each in self.entries(checksum) if each.kind == "copy"]

    def write(self, folder: str, name: str, content: IO[bytes]) -> None:
        """Write a file atomically."""
        path = f"{self._opened[1]}/{folder}/{name}"
        if self._is_local:  # fsspec would neither fsync the file nor hide it while it is incomplete.
            disk.write_atomically(Path(path), Path(path).with_name(timed_name("draft")), content)
            return
        file = self._files.open(path, "wb")
        try:
            shutil.copyfileobj(content, file)
        except BaseException:
            file.discard()  # Closing the file would publish the partial content.
            file.closed = True
            raise
        file.close()

    def open(self, entry: Entry) -> IO[bytes]:
        file: IO[bytes] = self._files.open(entry.path, "rb")
        return file

    def delete(self, entries: list[Entry]) -> None:
        for entry in entries:
            with suppress(FileNotFoundError):
                self._files.rm_file(entry.path)
        if entries and self._is_local:
            with suppress(OSError):  # The folder is removed only if it is empty.
                Path(entries[0].path).parent.rmdir()
