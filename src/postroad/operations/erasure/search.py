"""Finds a subject's messages and all that they caused, a batch at a time.

An erased message keeps its id, key, tenant and cause. So the search finds the same messages before and after
an erasure, and an interrupted erasure needs no record of how far it came.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from postroad.operations.access import Access
from postroad.operations.directory import Directory
from postroad.operations.erasure.subject import Subject, check, matches
from postroad.operations.errors import Refused
from postroad.patterns.provenance import Input
from postroad.patterns.stateful import TIMER
from postroad.stores.admin.erasure import FoundMessage

SCAN_SIZE = 10_000  # messages that one query reads
BATCH_SIZE, BATCH_BYTES = 500, 32 * 1024 * 1024  # what one transaction erases

Batches = Iterator[list[FoundMessage]]


class NumberSet:
    """A sparse bitmap. A `set` would take 70 bytes for each of a tenant's millions of messages."""

    def __init__(self) -> None:
        self._words: dict[int, int] = {}

    def __contains__(self, number: int) -> bool:
        return bool(self._words.get(number >> 10, 0) >> (number & 1023) & 1)

    def add(self, number: int) -> None:
        self._words[number >> 10] = self._words.get(number >> 10, 0) | 1 << (number & 1023)


class Search:
    """Yields each message once. It reads a batch's effects only after the caller has dealt with the batch."""

    def __init__(self, access: Access, subject: Subject) -> None:
        check(subject)
        self.access = access
        self.subject = subject
        self.selected = NumberSet()
        self.count = 0
        self.timers: set[str] = set()  # the ids of the selected timers
        with access.reader() as reader:
            self.directory = Directory(reader)
            self._last = reader.messages.newest()
            if subject.id and not subject.channels:
                channels = reader.erasure.channels_of_id(subject.id, subject.key, subject.tenant)
                if len(channels) > 1:
                    raise Refused(
                        f"different messages have the id {subject.id}, on {' and '.join(channels)}: "
                        "name the channels to erase it on"
                    )
        self.spared = {self.directory.find(name).id for name in subject.spare}

    def includes(self, input: Input) -> bool:
        """Whether a pattern's input is the subject's. The log may have pruned it."""
        return input.number in self.selected or matches(self.subject, input)

    def in_log(self) -> Batches:
        """The matches that had been accepted when the search began, and their effects."""
        after, subject = 0, self.subject
        while True:
            with self.access.reader() as reader:
                if (last := reader.erasure.end_of_page(after, self._last, SCAN_SIZE)) is None:
                    return
                matching = reader.erasure.matching(after, last, subject.id, subject.key, subject.tenant)
                causes = reader.erasure.caused_elsewhere(after, last)
            yield from self._follow(matching, must_match=True)
            while responses := [each for each, cause in causes.items() if cause and cause in self.selected]:
                yield from self._follow(responses)
                for each in responses:
                    del causes[each]
            after = last

    def caused_by(self, numbers: list[int]) -> Batches:
        return self._follow(self._effects(numbers))

    def sent_by(self, subscription: int, causes: list[int]) -> Batches:
        for chunk in _chunks(causes):
            with self.access.reader() as reader:
                sent = reader.erasure.sent_by(subscription, chunk)
            yield from self._follow(sent)

    def _effects(self, numbers: list[int]) -> list[int]:
        with self.access.reader() as reader:
            return reader.erasure.effects(numbers, self.spared)

    def _follow(self, numbers: list[int], must_match: bool = False) -> Batches:
        for chunk in _chunks(numbers):
            pending = [(chunk, must_match)]
            while pending:
                for batch in _within_size(self._select(*pending.pop())):
                    yield batch
                    effects = self._effects([each.number for each in batch])
                    pending += [(each, False) for each in _chunks(effects)]

    def _matches(self, message: FoundMessage) -> bool:
        """State that is spared needs its timers, which have its key and tenant."""
        return matches(self.subject, message) and not (
            message.type == TIMER and message.sender in self.spared
        )

    def _select(self, numbers: list[int], must_match: bool) -> list[FoundMessage]:
        if not (new := [each for each in numbers if each not in self.selected]):
            return []
        with self.access.reader() as reader:
            found = [each for each in reader.erasure.found(new) if not must_match or self._matches(each)]
        for each in found:
            self.selected.add(each.number)
        self.count += len(found)
        self.timers.update(each.id for each in found if each.type == TIMER)
        return found


def _chunks(numbers: Iterable[int]) -> Iterator[list[int]]:
    remaining = iter(numbers)
    while chunk := list(islice(remaining, BATCH_SIZE)):
        yield chunk


def _within_size(messages: list[FoundMessage]) -> Batches:
    batch: list[FoundMessage] = []
    size = 0
    for each in messages:
        if batch and size + each.size > BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += each.size
    if batch:
        yield batch
