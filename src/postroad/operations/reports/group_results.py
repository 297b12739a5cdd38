"""Finds what an aggregator made of a part. In the log, only the message that closed a group is its cause."""

from collections.abc import Iterator

import msgspec

from postroad.core.messages import topics
from postroad.operations.directory import Directory
from postroad.patterns.provenance import BLOCK_SIZE, INDEX_KEY, PAGES_KEY, Page, Provenance
from postroad.stores.admin.access import AdminReader


class GroupResults:
    """Serves one trace, and reads each block of the log's groups only once."""

    def __init__(self, reader: AdminReader, directory: Directory) -> None:
        self._reader = reader
        self._aggregators = [each for each in directory if each.declaration.pattern == "aggregator"]
        self._blocks: dict[tuple[int, int], dict[int, int]] = {}
        self.parts: dict[int, int] = {}  # for each result that has been found, the part that led to it

    def of(self, numbers: list[int]) -> list[int]:
        """The results of the groups that these messages were parts of, without those found before."""
        known = len(self.parts)
        messages = self._reader.messages.summaries(numbers) if self._aggregators else []
        for aggregator in self._aggregators:
            parts = {
                closing: each.number
                for each in reversed(messages)
                if any(topics.matches(topic, each.channel) for topic in aggregator.topics)
                if (closing := self._closing(aggregator.id, each.number))
            }
            results = self._reader.pattern_state.results(aggregator.id, list(parts)) if parts else {}
            for result, closing in results.items():
                self.parts.setdefault(result, parts[closing])
        return list(self.parts)[known:]

    def _closing(self, subscription: int, part: int) -> int | None:
        """The message that closed the part's group, which is its last part or its timer."""
        place = subscription, part // BLOCK_SIZE
        if place not in self._blocks:
            self._blocks[place] = dict(self._read(*place))
        return self._blocks[place].get(part)

    def _read(self, subscription: int, block: int) -> Iterator[tuple[int, int]]:
        state, first = self._reader.pattern_state, block * BLOCK_SIZE
        names = {Provenance(str(each)).page_part(0): each for each in range(first, first + BLOCK_SIZE)}
        for name, value in state.named_parts(subscription, PAGES_KEY, list(names)).items():
            yield from ((each.number, names[name]) for each in msgspec.json.decode(value, type=Page).inputs)
        for name, value in state.parts_under(subscription, INDEX_KEY, str(block)).items():
            yield from ((each, int(name.split()[1])) for each in msgspec.json.decode(value, type=list[int]))
