"""Retries, discards, restores and edits dead letters."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Literal

import msgspec

from postroad.operations.access import Access
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead import restoring
from postroad.operations.dead.dry_run import DryRun, dry_run
from postroad.operations.dead.editing import Edited, Editor
from postroad.operations.dead.selection import BATCH_SIZE, REF, Scan, Selection
from postroad.operations.directory import Directory
from postroad.operations.errors import Refused
from postroad.patterns.aggregator import CLOSED, OPEN, read_group
from postroad.patterns.stateful import TIMER
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.dead_letters import StoredLetter
from postroad.worker.application import Application

# A conflict's id has had its effect already, and an expired message was not meant to run late.
RETRIED_ONLY_BY_NAME = ("conflict", "expired")

_POLL_INTERVAL = 0.05


class ActionResult(msgspec.Struct):
    """The result of a retry, a discard or a restore.

    Attributes:
        count: How many letters were changed.
        left_out: How many conflicts and expired letters a retry skipped, by reason.
    """

    count: int = 0
    left_out: dict[str, int] = {}


class Progress(msgspec.Struct):
    """The progress of a paced retry. A letter that waits or is filtered is neither handled nor failed.

    Attributes:
        retried: Letters that have been queued again.
        handled: Retried letters that succeeded.
        failed: Retried letters that failed again.
        left_out: How many conflicts and expired letters were skipped, by reason.
        stopped: Why it stopped early: too many `failures`, or `stalled` because no worker finished a letter.
    """

    retried: int = 0
    handled: int = 0
    failed: int = 0
    left_out: dict[str, int] = {}
    stopped: Literal["failures", "stalled"] | None = None


class Fixes:
    """Actions on dead letters. If several operators act on a letter at once, only one of them changes it."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def retry(self, selection: Selection) -> ActionResult:
        """Queue dead letters again with all their attempts, ahead of the messages that they blocked.

        Args:
            selection: Which letters. Conflicts and expired letters are skipped, unless the selection names
                ids, a reason or a group.

        Returns:
            How many letters were retried and skipped.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous.
        """
        result, action = ActionResult(left_out=Counter()), self._action("retry", selection)
        for batch in self._retriable(selection, result.left_out):
            result.count += len(self._retry(batch, action))
        return result

    def discard(self, selection: Selection) -> ActionResult:
        """Give dead letters up, and unblock the messages behind them.

        They can be restored for the retention period.

        Discarding the timeout of an aggregator's group also closes the group, since nothing else would.

        Args:
            selection: Which letters.

        Returns:
            How many letters were discarded.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous.
        """
        action, count = self._action("discard", selection), 0
        for batch in Scan(self._access, selection).batches():
            with self._access.transaction() as tx:
                count += len(_apply(tx, _discard, _taken_back(tx, batch), action))
        return ActionResult(count)

    def restore(self, *ids: str, action: int | None = None) -> ActionResult:
        """Make discarded letters dead letters again. They block no key, as later messages have gone on.

        Args:
            *ids: Message ids, or refs.
            action: Also restore all that this discard, by its `Action.number`, has applied to.

        Returns:
            How many letters were restored.

        Raises:
            NotFound: One of the `ids` is not a discarded letter, or is past its retention.
            Refused: An id is ambiguous, or a letter was erased or its subscription removed.
        """
        named = [letter for id in ids for letter in restoring.named(self._access, id)]
        result, record = ActionResult(), LetterAction(self._access.operator, "restore", "")
        for batch in chain([named], restoring.of_action(self._access, action) if action else ()):
            with self._access.transaction() as tx:
                tx.erasure.keep_out()
                directory = Directory(tx)
                result.count += sum(restoring.restore(tx, directory, each, record) for each in batch)
        return result

    def edit(self, id: str, body: bytes | None, *, type: str | None = None) -> Edited:
        """Give a dead letter a new body. It stays dead, under a new ref, until it is retried.

        Args:
            id: The message's id, or the letter's `ref`.
            body: The new body. A sensitive field that is left masked keeps its value. None keeps the body.
            type: For a message whose binding found no type, the name of one that the letter's handler takes.

        Returns:
            The letter's id and ref after the edit.

        Raises:
            NotFound: There is no such dead letter.
            Refused: Several letters match, the body is invalid, its new id is taken, `type` does not
                suit the letter, or the subscription is handing commands over.
        """
        selection = Selection(ids=(id,))
        letter = Scan(self._access, selection).one()
        with self._access.transaction() as tx:
            return Editor(tx).edit(letter, body, self._action("edit", selection), type)

    def dry_run(self, app: Application, id: str, body: bytes | None = None) -> DryRun:
        """Run a dead letter's handler in this process, and roll back its writes and messages.

        The handler's outside calls, such as HTTP and email, are real. Warn the operator first.

        Args:
            app: The result of `bus.application()`. Its code need not be deployed.
            id: The message's id, or the letter's `ref`.
            body: A body to try in place of the stored one.

        Returns:
            The outcome, and the messages that the handler would send.

        Raises:
            NotFound: There is no such dead letter.
            Refused: Several letters match, `app` lacks the letter's handler, or a mask in `body` stands
                for no value.
        """
        return dry_run(self._access, app, Scan(self._access, Selection(ids=(id,))).one(), body)

    def paced(
        self, selection: Selection, rate: float, max_failures: int = 3, timeout: float = 60.0
    ) -> Iterator[Progress]:
        """Retry dead letters at a limited rate, and stop if they fail again. It runs only while iterated.

        Args:
            selection: Which letters, as for `retry`.
            rate: The most letters to retry a second.
            max_failures: Stop once this many have failed again.
            timeout: Stop if workers finish no retried letter for this many seconds.

        Returns:
            An iterator that yields the same `Progress`, updated, about 20 times a second.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous, or `rate` or `max_failures` is not positive.
        """
        if not rate > 0 or max_failures < 1:
            raise Refused("a paced retry needs a rate above 0, and must allow at least one failure")
        with self._access.reader() as reader:
            filters = [each.via for each in reader.subscriptions.detours()]
        # What passes a filter is another message, whose failure this would not notice.
        batches = Scan(self._access, selection).batches() if filters else ()
        if any(each.subscription in filters for batch in batches for each in batch):
            raise Refused("some of these letters are in a detour's filter: end it, or retry them at once")
        progress = Progress(left_out=Counter())
        action = self._action("retry", selection, f" at {rate:g} a second")
        letters = chain.from_iterable(self._retriable(selection, progress.left_out))
        upcoming, in_flight = next(letters, None), list[StoredLetter]()
        next_at = progressed_at = time.monotonic()
        while (upcoming or in_flight) and not progress.stopped:
            now = time.monotonic()
            next_at = max(next_at, now - 2 * _POLL_INTERVAL)
            # As in TCP's slow start, the window begins at `max_failures` and grows with each success.
            room = min(BATCH_SIZE, max_failures - progress.failed + progress.handled) - len(in_flight)
            if upcoming and (size := min(room, int((now - next_at) * rate + 1))) > 0 and now >= next_at:
                batch = [upcoming, *islice(letters, size - 1)]
                upcoming, next_at = next(letters, None), next_at + len(batch) / rate
                retried = self._retry(batch, action)
                progress.retried += len(retried)
                progressed_at = progressed_at if in_flight else now
                in_flight += retried
            time.sleep(_POLL_INTERVAL)
            remaining = self._count_finished(in_flight, progress)
            progressed_at = now if len(remaining) < len(in_flight) else progressed_at
            in_flight = remaining
            if progress.failed >= max_failures:
                progress.stopped = "failures"
            elif in_flight and now - progressed_at > timeout:
                progress.stopped = "stalled"
            yield progress
        yield progress

    def _count_finished(self, in_flight: list[StoredLetter], progress: Progress) -> list[StoredLetter]:
        """Add the letters that succeeded or failed to `progress`, and return those still in flight."""
        with self._access.reader() as reader:
            found = reader.queues.deliveries(messages := [letter.message for letter in in_flight])
            unhandled = {(each.message, each.subscription) for each in reader.messages.outcomes(messages)}
        deliveries = {(each.message, each.subscription): each for each in found}
        remaining = []
        for letter in in_flight:
            delivery = deliveries.get((letter.message, letter.subscription))
            if delivery is None:
                progress.handled += (letter.message, letter.subscription) not in unhandled
            elif delivery.state == "dead" or delivery.attempts:
                progress.failed += 1
            elif delivery.state in ("ready", "running", "retrying"):
                remaining.append(letter)
        return remaining

    def _action(self, verb: str, selection: Selection, suffix: str = "") -> LetterAction:
        """The record outlasts the messages, so it names them by their ids and not by their refs."""
        numbers = {id: int(ref[1]) for id in selection.ids if (ref := REF.fullmatch(id))}
        with self._access.reader() as reader:
            ids = {each.number: each.id for each in reader.messages.summaries(list(numbers.values()))}
        named = tuple(ids.get(numbers.get(id, 0), id) for id in selection.ids)
        detail = msgspec.structs.replace(selection, ids=named).described()
        return LetterAction(self._access.operator, verb, f"{detail}{suffix}")

    def _retriable(self, selection: Selection, left_out: dict[str, int]) -> Iterator[list[StoredLetter]]:
        skipped = _skipped_reasons(selection)
        for batch in Scan(self._access, selection).batches():
            for letter in batch:
                if letter.reason in skipped:
                    left_out[letter.reason] += 1
            if letters := [letter for letter in batch if letter.reason not in skipped]:
                yield letters

    def _retry(self, letters: list[StoredLetter], action: LetterAction) -> list[StoredLetter]:
        with self._access.transaction() as tx:
            return _apply(tx, _retry, letters, action)


def _by_subscription(letters: list[StoredLetter]) -> Iterator[tuple[int, list[int]]]:
    """Subscriptions are always taken in the same order, so that two operators cannot deadlock."""
    for id in sorted({letter.subscription for letter in letters}):
        yield id, [each.message for each in letters if each.subscription == id]


def _apply(
    tx: AdminTransaction,
    change: Callable[[AdminTransaction, int, list[int]], list[int]],
    letters: list[StoredLetter],
    action: LetterAction,
) -> list[StoredLetter]:
    """Change the letters, and return those that were still dead."""
    changed: set[tuple[int, int]] = set()
    for id, wanted in _by_subscription(letters):
        messages = change(tx, id, wanted)
        action.record(tx, id, messages)
        changed.update((message, id) for message in messages)
    return [letter for letter in letters if (letter.message, letter.subscription) in changed]


def _taken_back(tx: AdminTransaction, letters: list[StoredLetter]) -> list[StoredLetter]:
    """A letter in a detour's filter is discarded as its subscription's, so that a restore reaches that."""
    owners = {id: tx.dead_letters.take_back(id, messages) for id, messages in _by_subscription(letters)}
    return [
        msgspec.structs.replace(
            each, subscription=owners[each.subscription].get(each.message, each.subscription)
        )
        for each in letters
    ]


def _skipped_reasons(selection: Selection) -> tuple[str, ...]:
    return () if selection.ids or selection.reason or selection.group else RETRIED_ONLY_BY_NAME


def left_out_of_retry(selection: Selection, reasons: dict[str, int]) -> dict[str, int]:
    """Those of a preview's `reasons` that a retry would skip."""
    return {reason: count for reason, count in reasons.items() if reason in _skipped_reasons(selection)}


def _retry(tx: AdminTransaction, subscription: int, messages: list[int]) -> list[int]:
    return tx.dead_letters.retry(subscription, messages)


def _discard(tx: AdminTransaction, subscription: int, messages: list[int]) -> list[int]:
    discarded = tx.dead_letters.discard(subscription, messages)
    for group in tx.pattern_state.groups_of_timers(subscription, discarded, TIMER, OPEN):
        if read_group(group.value).timer == group.timer_id:
            tx.pattern_state.replace(subscription, group.key, CLOSED, b"discarded")
    return discarded
