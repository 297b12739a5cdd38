"""Finds the dead letters that match an operator's selection."""

import hashlib
import heapq
import re
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, islice
from typing import get_args

import msgspec

from postroad.core.messages.delivery import Reason
from postroad.operations.access import Access
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.masking import Masks
from postroad.operations.reports.messages import is_storable
from postroad.stores.admin.dead_letters import StoredLetter

BATCH_SIZE = 500
MAX_WITH_ID = 1000
REF = re.compile(r"@(\d{1,18})\.(\d{1,9})")
# The first alternative has the numbers that say what went wrong, and not to which message.
_NUMBERS = re.compile(
    r"""(?<!\w)(?:(
        (?i:http(?:/[\d.]+)?|status(?:_code)?|code|answered|returned|responded|response|errno|\w*error)
            [ :='"\[(]{1,3}(?:[1-5]\d\d|(?<=[Ee]rrno[ ])\d+)(?![\w-]|\.\d)
        | [1-5]\d\d(?=[ ][A-Z][A-Za-z])
        | \w+\.py:\d+
        | [A-Za-z_]{3,}\d{1,2}(?![\w.-])
    ) | [\w.+-]+@[\w.-]+ | [\w.-]*\d(?:[\w.:-]*\w)?)""",
    re.VERBOSE,
)


class Selection(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The dead letters that meet every given condition. An empty selection matches all of them.

    A method that takes a selection raises `NotFound` if the subscription does not exist, or if one of
    the `ids` is not a dead letter. It raises `Refused` if the reason or channel is invalid, if several
    buses have the subscription's name, or if several dead messages share one of the `ids`.

    Attributes:
        ids: Message ids, or the `ref` of each letter.
        subscription: A subscription's name, `bus/name`, or `NO_HANDLER`.
        reason: Why the letters died, such as `failed` or `invalid`.
        group: The `id` of a group from `DeadLetters.groups`.
        channel: The exact channel.
        key: The exact key.
        error: Text that the error contains, in any letter case.
        since: Only letters that died at or after this time.
        until: Only letters that died at or before this time.
    """

    ids: tuple[str, ...] = ()
    subscription: str | None = None
    reason: str | None = None
    group: str | None = None
    channel: str | None = None
    key: str | None = None
    error: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def __str__(self) -> str:
        given = msgspec.to_builtins(self)
        return (
            " ".join([*given.pop("ids", ()), *(f"{name}={value}" for name, value in given.items())]) or "all"
        )

    def described(self) -> str:
        """For the audit log, where a group's id and the time of a confirmation would say nothing."""
        rest = msgspec.structs.replace(self, group=None, until=None)
        return str(rest) if not self.group else "one cause" if rest == Selection() else f"one cause, {rest}"


def cause_of(error: str) -> str:
    """An error's first line without the ids, amounts and addresses that differ from letter to letter."""
    return _NUMBERS.sub(lambda found: found[1] or "…", error[:300].partition("\n")[0])


def group_of(letter: StoredLetter) -> str:
    digest = hashlib.sha256(cause_of(letter.error).encode()).hexdigest()[:8]
    return f"{letter.subscription}-{letter.reason}-{digest}"


class Scan:
    """Reads a selection in queue order, in batches, and holds no connection between the batches."""

    def __init__(self, access: Access, selection: Selection) -> None:
        if selection.reason not in (None, *get_args(Reason)):
            raise Refused(f"{selection.reason!r} is no reason: choose from {', '.join(get_args(Reason))}")
        if not is_storable(selection.channel or ""):
            raise Refused(f"{selection.channel!r} is no channel name")
        self._access = access
        self._selection = selection
        with access.reader() as reader:
            self._directory = Directory(reader)
        self._subscriptions = self._directory.ids(selection.subscription)

    def batches(self) -> Iterator[list[StoredLetter]]:
        """Oldest first, so that each key's letters keep their order."""
        candidates = iter(self._named()) if self._selection.ids else self.candidates()
        while batch := list(islice(candidates, BATCH_SIZE)):
            if matching := self.matching(batch):
                yield matching

    def one(self) -> StoredLetter:
        letters = list(islice(chain.from_iterable(self.batches()), 10))
        if len(letters) > 1:
            raise self._ambiguous(str(self._selection), letters)
        if not letters:
            raise NotFound(f"no dead letter matches {self._selection}")
        return letters[0]

    def candidates(
        self, newest_first: bool = False, after: tuple[int, ...] | None = None, first_size: int = BATCH_SIZE
    ) -> Iterator[StoredLetter]:
        """The letters whose subscription and reason match, past a given position, tiebreak and subscription.

        The store lists letters for one subscription and reason at a time, so this merges those lists.
        """
        with self._access.reader() as reader:
            wanted = [
                (id, reason)
                for id in self._subscriptions
                for reason in reader.dead_letters.reasons(id)
                if self._selection.reason in (None, reason)
                and (self._selection.group or f"{id}-{reason}-").startswith(f"{id}-{reason}-")
            ]
        lists = [self._read(id, reason, newest_first, after, first_size) for id, reason in wanted]
        return heapq.merge(*lists, reverse=newest_first)

    def _read(
        self, id: int, reason: str, newest_first: bool, after: tuple[int, ...] | None, size: int
    ) -> Iterator[StoredLetter]:
        past = None
        if after:
            # An event has the same position in every subscription. If this subscription sorts after the
            # cursor's, its letter at the cursor's position has not been returned yet.
            position, tiebreak, subscription = after
            step = -1 if newest_first else 1
            past = position, tiebreak - step if step * (id - subscription) > 0 else tiebreak
        while True:
            with self._access.reader() as reader:
                letters = reader.dead_letters.page(id, reason, size, newest_first=newest_first, past=past)
            yield from letters
            if len(letters) < size:
                return
            past, size = (letters[-1].position, letters[-1].tiebreak), BATCH_SIZE

    def matching(self, letters: list[StoredLetter]) -> list[StoredLetter]:
        asked = self._selection
        with self._access.reader() as reader:
            letters = Masks(reader).letters(letters)
        letters = [
            each
            for each in letters
            if each.subscription in self._subscriptions
            and asked.reason in (None, each.reason)
            and asked.key in (None, each.key)
            and (asked.error is None or asked.error.lower() in each.error.lower())
            and (asked.since is None or each.died_at >= asked.since.timestamp())
            and (asked.until is None or each.died_at <= asked.until.timestamp())
            and (asked.group is None or asked.group == group_of(each))
        ]
        if asked.channel is None or not letters:
            return letters
        with self._access.reader() as reader:
            on_channel = reader.messages.on_channel(asked.channel, [each.message for each in letters])
        return [each for each in letters if each.message in on_channel]

    def _named(self) -> list[StoredLetter]:
        named: set[StoredLetter] = set()
        for id in self._selection.ids:
            letters = self.matching(self._with_id(id))
            if not letters:
                raise NotFound(f"{id} is not a dead letter: `postroad trace` shows what became of a message")
            # A failed payment and its conflict share an id, and retrying both would pay twice.
            if len({each.message for each in letters}) > 1:
                raise self._ambiguous(id, letters)
            named.update(letters)
        return sorted(named)

    def _with_id(self, id: str) -> list[StoredLetter]:
        if not is_storable(id):
            return []
        with self._access.reader() as reader:
            if ref := REF.fullmatch(id):
                return [each for each in reader.dead_letters.of_messages([int(ref[1])]) if each.ref == id]
            return reader.dead_letters.of_messages(reader.messages.with_id(id, MAX_WITH_ID))

    def _ambiguous(self, asked: str, letters: list[StoredLetter]) -> Refused:
        choices = ", ".join(
            f"{each.ref} ({self._directory.name(each.subscription)}, {each.reason})" for each in letters[:10]
        )
        return Refused(f"{asked} names several dead letters: give one of {choices}")
