"""What the folder source and sink need from the place where a folder is. Paths are POSIX paths."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal, NamedTuple

from postroad.core.messages.ids import new_id
from postroad.endpoints.polling import StoreLock

# Working files stay inside the partner's folder, because a rename cannot cross file systems.
OWN_FOLDER = ".postroad"

_LONGEST_STEM = 200  # In bytes. This leaves room for a timestamp and a suffix.


class Entry(NamedTuple):
    """It changes with any write to the file. Files are read in the sort order of this tuple."""

    modified: float
    name: str
    size: int
    version: str  # an inode or an ETag, where there is one
    kind: Literal["file", "folder", "other"]


class Folder(ABC):
    """Threads may share it. It connects at its first use, and again after the connection is lost."""

    every = 5.0  # the default seconds between two scans
    quiet_if_closed = 2.0  # the default seconds for which a file that nobody writes must stay unchanged

    def __init__(self, location: Path | str, root: str, server: str) -> None:
        self.location = location  # for display, without a password
        self.root = root
        self.server = server  # A file can be renamed into another folder with the same value.
        self.own = posixpath.join(root, OWN_FOLDER)

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """A missing folder is empty. Links are not followed."""

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    def is_unchanged(self, path: str, entry: Entry) -> bool:
        return self.stat(path) == entry

    @abstractmethod
    def has_writer(self, path: str) -> bool | None:
        """Whether the file is open for writing, or None if that cannot be known."""

    @abstractmethod
    def make_folder(self, path: str) -> None:
        """Make it and its parents, unless they exist."""

    @abstractmethod
    def open(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """The content as a local file, which can seek."""

    def read(self, path: str) -> bytes | None:
        """A small file's content, or None if it is missing."""
        with suppress(FileNotFoundError), self.open(path) as file:
            return file.read()
        return None

    @abstractmethod
    def write(self, path: str, content: bytes, is_durable: bool = False) -> None: ...

    @abstractmethod
    def rename(self, source: str, target: str) -> None:
        """Raises `FileExistsError` instead of overwriting."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file if it exists."""

    @abstractmethod
    def remove_folder(self, path: str) -> None:
        """Remove a folder of files if it exists."""

    @abstractmethod
    def remove_if_empty(self, folder: str) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Close the connection."""

    @contextmanager
    def reader_lock(self, pattern: str, in_store: StoreLock) -> Iterator[Callable[[], bool]]:
        """Yield a function that says whether this worker may read the files of this pattern, or still may."""
        with in_store.acquire() as crashes:
            yield lambda: crashes is not None and in_store.is_still_held()

    def free_path(self, folder: str, name: str) -> str:
        """The path for `name` in the folder, with a timestamp before its suffix if the name is taken."""
        path = posixpath.join(folder, name)
        stem, suffix = posixpath.splitext(name)
        stem = os.fsencode(stem)[:_LONGEST_STEM].decode(errors="ignore")
        while self.stat(path):
            path = posixpath.join(folder, f"{stem}-{datetime.now(UTC):%Y%m%dT%H%M%S%f}{suffix[:8]}")
        return path

    def move_into(self, source: str, folder: str, name: str) -> str:
        """Returns the file's new path."""
        while True:
            with suppress(FileExistsError):  # Another writer took the name a moment ago.
                self.rename(source, path := self.free_path(folder, name))
                return path

    def publish_once(self, receipt: str, name: str, content: bytes) -> None:
        """Make a file appear whole in the root, unless a call with the same `receipt` already has.

        The receipt is a hidden folder. It gets the content, and then a marker with the name of that copy. One
        rename both publishes the copy and removes it from the receipt. A retry can therefore tell that the
        file was published, even if the partner has already collected it. Only files are renamed, because many
        SFTP servers cannot rename a folder.
        """
        marker = f"{receipt}/receipt"
        if (staged := self.read(marker)) is None:
            staged = new_id().encode()
            copy = f"{receipt}/{staged.decode()}"
            self.make_folder(receipt)
            self.write(copy, content, is_durable=True)
            self.write(f"{copy}-marker", staged, is_durable=True)
            try:
                self.rename(f"{copy}-marker", marker)
            except FileExistsError:  # A worker that has lost its claim is writing the same file.
                self.remove(copy)
                return self.publish_once(receipt, name, content)
        copy = f"{receipt}/{staged.decode() or 'file'}"  # Version 0.1.0 left the marker empty.
        try:
            self.move_into(copy, self.root, name)
        except FileNotFoundError:
            if self.stat(copy) or not self.stat(marker):
                raise
        return None
