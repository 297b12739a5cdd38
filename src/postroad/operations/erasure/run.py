"""One pass over a subject's data, which either counts it or erases it."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec

from postroad.core.messages import blobs
from postroad.operations.erasure import states
from postroad.operations.erasure.faults import faults_for
from postroad.operations.erasure.search import Batches, Search
from postroad.operations.erasure.subject import matches
from postroad.operations.wording import counted
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.erasure import FoundMessage, StatePart

_PAUSE = 0.05  # seconds between two tries

# The `error=` condition of a `Selection`, in the detail of an action. It ends where any next part begins.
_ERROR_FILTER = re.compile(
    r"\berror=(.+?)(?= since=\d| until=\d| at \S+ a second\Z|, with sensitive fields\Z|\Z)", re.DOTALL
)


class Erased(msgspec.Struct):
    """What an erasure has removed, or in a preview would remove. What was erased before is not counted.

    Attributes:
        messages: How many messages lose their body, headers and errors.
        effects: How many of those do not match the subject, but were caused by or made from one that does.
        channels: The messages by channel.
        unfinished: By subscription, the messages that it had not finished, and now never handles.
        states: By subscription, the open groups, gaps, processes and workflows that are changed or ended.
        blobs: How many claim check blobs all this refers to. Those that are shared are kept.
        remaining: A sentence for each reason why the erasure is not complete. If there is one, erase again.
    """

    messages: int = 0
    effects: int = 0
    channels: dict[str, int] = {}
    unfinished: dict[str, int] = {}
    states: dict[str, int] = {}
    blobs: int = 0
    remaining: list[str] = []


class Preview:
    """Visits all that the search finds, and counts it."""

    def __init__(self, search: Search) -> None:
        self._search, self._access = search, search.access
        self._effects = 0
        self._channels, self._unfinished = Counter[str](), Counter[str]()
        self._states: set[tuple[int, str]] = set()
        self._blobs: set[str] = set()

    def run(self) -> Erased:
        search, count = self._search, None
        self._visit_all(search.in_log())
        # What one pattern made from the subject's data may be another pattern's input.
        while count != search.count:
            self._finish_running()
            count = search.count
            for row, change in states.affected_states(search):
                self._visit_state(row, change)
            self._finish_running()
            for subscription, inputs in states.inputs_of_ended(search):
                self._visit_inputs(subscription, inputs)
        name = search.directory.name
        return Erased(
            messages=self._channels.total(),
            effects=self._effects,
            channels=dict(sorted(self._channels.items())),
            unfinished=dict(sorted(self._unfinished.items())),
            states=dict(Counter(sorted(name(subscription) for subscription, _ in self._states))),
            blobs=len(self._blobs),
        )

    def _visit_all(self, batches: Batches) -> None:
        for batch in batches:
            self._visit(batch)

    def _visit(self, batch: list[FoundMessage]) -> None:
        numbers = [each.number for each in batch]
        with self._access.reader() as reader:
            self._count_unfinished([subscription for _, subscription in reader.erasure.unfinished(numbers)])
            self._blobs.update(reader.erasure.blobs(numbers))
        self._count([each for each in batch if not each.is_erased])

    def _visit_state(self, row: StatePart, change: states.Change) -> None:
        self._states.add((row.subscription, row.key))
        self._blobs |= blobs.mentioned_in(change.deleted.values())
        self._visit_all(self._search.sent_by(row.subscription, change.inputs))

    def _visit_inputs(self, subscription: int, inputs: list[int]) -> None:
        self._visit_all(self._search.sent_by(subscription, inputs))

    def _finish_running(self) -> None:
        """A preview has no need to wait for handlers."""

    def _count(self, messages: list[FoundMessage]) -> None:
        self._channels.update(each.channel for each in messages)
        self._effects += sum(not matches(self._search.subject, each) for each in messages)

    def _count_unfinished(self, subscriptions: list[int]) -> None:
        self._unfinished.update(map(self._search.directory.name, subscriptions))


class Run(Preview):
    """Erases what it visits. What is running is left whole and tried again, as its handler may yet commit."""

    def __init__(self, search: Search, timeout: float) -> None:
        super().__init__(search)
        self._time_left = timeout
        self._running: list[list[FoundMessage]] = []
        self._running_states: set[StatePart] = set()
        self._name = str(search.subject)
        with self._access.reader() as reader:
            self._filters = reader.actions.details_containing("error=")

    def run(self) -> Erased:
        with self._access.transaction() as tx:
            action = tx.actions.add(self._access.operator, "erase", f"{self._name}: not complete")
        erased = super().run()
        erased.remaining = list(self._remaining())
        with self._access.transaction() as tx:
            outcome = counted(erased.messages, "message") + (", not complete" if erased.remaining else "")
            tx.actions.set_detail(action, f"{self._name}: {outcome}")
        return erased

    @contextmanager
    def _transaction(self) -> Iterator[AdminTransaction]:
        with self._access.transaction() as tx:
            tx.force_index_scans()
            tx.erasure.begin()
            yield tx

    def _visit(self, batch: list[FoundMessage]) -> None:
        numbers = [each.number for each in batch]
        with self._transaction() as tx:
            removed = tx.erasure.remove_deliveries(numbers)
            unanswered = tx.erasure.requests_and_replies(
                [each.message for each in removed if each.recipients]
            )
            tx.send([fault for each in unanswered for fault in faults_for(tx, self._search, each)])
            running = {message for message, _ in tx.erasure.unfinished(numbers)}
            idle = [each for each in numbers if each not in running]
            tx.erasure.add_blobs(self._name, referenced := tx.erasure.blobs(idle))
            self._erase_filters(
                tx, [*tx.erasure.delete_failures(idle), *(each.error or "" for each in removed)]
            )
            blanked = tx.erasure.blank(idle)
        self._access.store.conversations.erase_progress({each.number: each.conversation for each in batch})
        self._count([each for each in batch if each.number in blanked])
        self._count_unfinished([each.subscription for each in removed])
        self._blobs.update(referenced)
        if running:
            self._running.append([each for each in batch if each.number in running])

    def _erase_filters(self, tx: AdminTransaction, errors: list[str]) -> None:
        """An operator may have selected dead letters by a piece of an error that is now erased."""
        for action, detail in list(self._filters.items()):
            found = _ERROR_FILTER.search(detail)
            if found and any(found[1].lower() in error.lower() for error in errors):
                tx.actions.set_detail(action, f"{detail[: found.start(1)]}(erased){detail[found.end(1) :]}")
                del self._filters[action]

    def _visit_state(self, row: StatePart, change: states.Change) -> None:
        self._erase_state(row._replace(value=None))

    def _erase_state(self, row: StatePart) -> None:
        """The state may have moved on since it was found, so this plans again under the lock."""
        with self._transaction() as tx:
            if not tx.pattern_state.lock_key(row.subscription, row.key):
                self._running_states.add(row)
                return
            values = tx.erasure.named_parts(row.subscription, row.key, [row.part])
            change = (
                states.Planner(tx, self._search, row._replace(value=values[0])).plan() if values else None
            )
            if change:
                states.apply(tx, row, change)
                referenced = blobs.mentioned_in(change.deleted.values())
                tx.erasure.add_blobs(self._name, dict.fromkeys(referenced, 0.0))
        self._running_states.discard(row)
        if change:
            super()._visit_state(row, change)

    def _visit_inputs(self, subscription: int, inputs: list[int]) -> None:
        with self._transaction() as tx:
            tx.erasure.delete_errors_in(subscription, inputs)
        super()._visit_inputs(subscription, inputs)

    def _finish_running(self) -> None:
        self._wait_until(self._retry_running)

    def _retry_running(self) -> bool:
        batches, self._running = self._running, []
        for batch in batches:
            self._visit(batch)
            self._visit_all(self._search.caused_by([each.number for each in batch]))
        for row in list(self._running_states):
            self._erase_state(row)
        return not (self._running or self._running_states)

    def _wait_until(self, is_done: Callable[[], bool]) -> bool:
        """All the waits of one erasure share its timeout."""
        deadline = time.monotonic() + self._time_left
        while not (done := is_done()) and time.monotonic() < deadline:
            time.sleep(_PAUSE)
        self._time_left = max(0.0, deadline - time.monotonic())
        return done

    def _pending_blobs(self) -> int:
        with self._access.reader() as reader:
            return len(reader.erasure.pending_blobs(self._name))

    def _remaining(self) -> Iterator[str]:
        store = self._access.store
        if running := sum(map(len, self._running)) + len(self._running_states):
            yield (
                f"Workers are still running {counted(running, 'message')} with this data. If a worker has "
                "died, start one, which takes its messages over."
            )
        self._wait_until(lambda: not (self._pending_blobs() and store.workers.any_alive()))
        if pending := self._pending_blobs():
            yield (
                f"The claim check has yet to deal with {counted(pending, 'blob')}. A worker of the "
                "application does that, as in `postroad run APP:BUS --until-idle`."
            )
        if not self._wait_until(store.empty_wal):
            yield "An open transaction keeps old pages in SQLite's write-ahead log. End that transaction."
