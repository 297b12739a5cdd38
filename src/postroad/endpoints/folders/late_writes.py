"""Notices a file that grows in the archive, because its upload had only paused when it was read."""

import time
from collections import deque
from typing import NamedTuple

from postroad.endpoints.folders.storage.protocol import Folder

_WATCHED, _FOR_SECONDS, _INTERVAL = 50, 3600.0, 30.0


class ArchivedFile(NamedTuple):
    path: str
    size: int
    digest: str
    messages: int
    read_at: float


class LateWrites:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._recent: deque[ArchivedFile] = deque(maxlen=_WATCHED)
        self._checked_at = time.monotonic()

    def watch(self, path: str, size: int, digest: str, messages: int) -> None:
        self._recent.append(ArchivedFile(path, size, digest, messages, time.monotonic()))

    def grown(self) -> list[ArchivedFile]:
        """Each is returned once."""
        if (now := time.monotonic()) - self._checked_at < _INTERVAL:
            return []
        watched = [each for each in self._recent if now - each.read_at < _FOR_SECONDS]
        grown = [
            each for each in watched if (found := self._folder.stat(each.path)) and found.size > each.size
        ]
        self._recent = deque((each for each in watched if each not in grown), _WATCHED)
        self._checked_at = now
        return grown
