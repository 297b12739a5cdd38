"""A pattern's state for a key: named parts, changed only by the handler's commit.

A key is claimed by one batch at a time, so its state needs no lock of its own.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeAlias

from postroad.core.runs.settlement import StateWrite

StateRow: TypeAlias = tuple[str, str, bytes]  # key, part, value
# Reads the named parts. A part of None stands for every part of its key.
ReadState: TypeAlias = Callable[[Sequence[tuple[str, str | None]]], Awaitable[list[StateRow]]]


class BatchState:
    """The stored state as a batch's finished steps have left it."""

    def __init__(self, read: ReadState) -> None:
        self._read = read
        self._parts: dict[str, dict[str, bytes | None]] = {}
        self._whole: set[str] = set()

    async def load(self, wanted: Iterable[tuple[str, str | None]]) -> None:
        missing = [
            (key, part)
            for key, part in dict.fromkeys(wanted)
            if key not in self._whole and part not in self._parts.setdefault(key, {})
        ]
        if not missing:
            return
        for key, found, value in await self._read(missing):
            self._parts[key].setdefault(found, value)
        for key, part in missing:
            if part is None:
                self._whole.add(key)
            else:
                self._parts[key].setdefault(part, None)

    async def get(self, key: str, part: str) -> bytes | None:
        if part not in self._parts.get(key, ()):
            await self.load([(key, part)])
        return self._parts[key].get(part)

    async def all(self, key: str) -> dict[str, bytes]:
        await self.load([(key, None)])
        return {part: value for part, value in self._parts[key].items() if value is not None}

    def apply(self, writes: Iterable[StateWrite]) -> None:
        for write in writes:
            if write.part is None:
                self._parts[write.key] = {}
                self._whole.add(write.key)
            else:
                self._parts.setdefault(write.key, {})[write.part] = write.value
