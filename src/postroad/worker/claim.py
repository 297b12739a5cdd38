"""The messages of one claim, from pending to settled."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from postroad.core.errors import ClaimLost, InvalidMessage
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.headers import add_default_headers, propagated_headers
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.settlement import Settlement, Withdrawal
from postroad.core.runs.unit_of_work import DeadLetter, Failed, Parked, Postponed, Skipped, UnitOfWork
from postroad.core.waits import AnyWait
from postroad.sending.service import Service
from postroad.worker import failure_policy
from postroad.worker.runner import SubscriptionRunner


class _Result(NamedTuple):
    """What became of a message that left no writes, so it stands whether or not a transaction commits."""

    delivery: Delivery
    transition: Transition | None  # None if it was filtered out
    has_run: bool


class Claim:
    """The executor and the watchdog both use it from their own threads, hence the lock."""

    def __init__(
        self,
        app: Service,
        runner: SubscriptionRunner,
        worker: int,
        deliveries: Sequence[Delivery],
        submit: Callable[[Settlement], None],
    ) -> None:
        self.deliveries = deliveries
        self.current: list[Delivery] = []  # being decoded, or running
        self.uncommitted: list[Delivery] = []  # they have succeeded, and await the next commit
        self.reruns: set[int] = set()  # messages that have had their one extra run, and now run alone
        self.expired_waits: set[int] = set()  # messages that are dead as `unmet` if they wait again
        self.errors: dict[int, BaseException] = {}  # what the handler raised, by message
        self.errors_to_log: dict[int, BaseException] = {}  # the same, without sensitive values
        self.settling: deque[Settlement] = deque()  # submitted, and not yet committed or refused
        self.has_woken = False  # whether a pattern's step has woken a parked message
        self._is_retained = False  # a send must stay unstored, as the running handler is cancelling it
        self._is_abandoned = False
        self._bus, self._propagate = app.name, app.propagate
        self._subscription = runner.subscription
        self._ids = runner.id, worker
        self._submit = submit
        self._lock = threading.RLock()
        self._pending = deque(deliveries)
        self._successes = Settlement(*self._ids)
        self._handled: list[Delivery] = []  # those of the successes that are finished
        self._results: list[_Result] = []
        self._committing: list[_Result] = []
        self._stopped: set[str | None] = set()  # keys that may go no further in this claim

    def peek(self) -> Delivery | None:
        try:
            return self._pending[0]
        except IndexError:
            return None

    def take(self) -> Delivery | None:
        """The next message. None if there is none, or if its key is stopped, so that it is released."""
        with self._lock:
            if not self._pending:
                return None
            delivery = self._pending.popleft()
            if self._stopped and self.is_stopped(delivery.key):
                self.release(delivery)
                return None
            self.current.append(delivery)
            return delivery

    def take_all(self) -> list[Delivery]:
        """For middleware that deals with them together, and records each one itself."""
        with self._lock:
            taken = list(self._pending)
            self._pending.clear()
            return taken

    def is_stopped(self, key: str | None) -> bool:
        return key is not None and key in self._stopped

    def put_back(self, deliveries: Sequence[Delivery]) -> None:
        """Make taken messages the next ones again."""
        with self._lock:
            self._pending.extendleft(reversed(deliveries))
            self._forget(deliveries)

    def _forget(self, deliveries: Sequence[Delivery]) -> None:
        gone = {each.message for each in deliveries}
        self.current = [each for each in self.current if each.message not in gone]

    def succeed(self, work: UnitOfWork, seconds: float) -> None:
        with self._lock:
            settlement = self._successes
            self.uncommitted += work.deliveries
            self.current = []
            if work.withdrawals or work.unsent or work.cancels_conversation:
                self._apply_cancellations(work)
            settlement.outgoing += work.outgoing
            settlement.statistics.seconds += seconds
            if work.writes or work.wakes or work.cancelled:
                self._apply_state(work)
            if work.fate is None:
                self._handled += work.deliveries
            else:
                self._apply_fate(work)

    def _apply_fate(self, work: UnitOfWork) -> None:
        """For a run whose effects commit, although its pattern has skipped, parked or failed the message."""
        delivery, fate, options = work.delivery, work.fate, self._subscription.options
        transition = None
        match fate:
            case Skipped(is_superseded):
                self._successes.outcomes[delivery.message] = "superseded" if is_superseded else "filtered"
            case Failed(error):
                self.errors[delivery.message] = error
                transition = failure_policy.failed(delivery, options, error, True, work.earlier_messages)
                transition.holds = False
            case DeadLetter(reason, text):
                transition = failure_policy.dead(delivery, options, reason, text, holds=False)
            case Postponed(wait, seconds):
                transition = failure_policy.postponed(delivery, wait, seconds)
            case Parked(wait, timeout):
                has_wait_expired = delivery.message in self.expired_waits
                transition = failure_policy.waiting(delivery, options, wait, timeout, has_wait_expired)
        self._add(self._successes, _Result(delivery, transition, has_run=transition is not None))

    def _apply_cancellations(self, work: UnitOfWork) -> None:
        unsent, settlement = set(map(id, work.unsent)), self._successes
        settlement.outgoing = [each for each in settlement.outgoing if id(each) not in unsent]
        settlement.withdrawals += work.withdrawals
        settlement.cancels_conversation |= work.cancels_conversation

    @property
    def is_settling(self) -> bool:
        return bool(self.settling)

    def retain(self, is_wanted: Callable[[Outgoing], bool]) -> list[Outgoing]:
        with self._lock:
            wanted = list(filter(is_wanted, self._successes.outgoing))
            self._is_retained |= bool(wanted)
            return wanted

    def withdrawals(self) -> list[Withdrawal]:
        with self._lock:
            return list(self._successes.withdrawals)

    def _apply_state(self, work: UnitOfWork) -> None:
        work.scope.state.apply(work.writes)
        self._successes.writes += work.writes
        self._successes.cancelled += work.cancelled
        self._successes.abandoned += work.abandoned
        self._successes.resolved += work.resolved
        self._successes.guarded += [work.key] * work.is_guarded
        self._successes.wakes += work.wakes
        if work.wakes:
            self._stopped.add(work.key)
            self.has_woken = True

    def record_published(self, delivery: Delivery) -> None:
        """Record a message that a broker has taken. It ends no `Wait`, as nothing here has handled it."""
        with self._lock:
            self._successes.finish(delivery)
            self._successes.statistics.handled += 1

    def wake(self, wait: AnyWait) -> None:
        with self._lock:
            if wait not in self._successes.wakes:
                self._successes.wakes.append(wait)

    def record(self, delivery: Delivery, transition: Transition | None, has_run: bool = False) -> None:
        """Record a message that did not succeed. With no transition it was filtered out."""
        with self._lock:
            self._results.append(_Result(delivery, transition, has_run))
            if self.current and self.current[-1] is delivery:
                self.current.pop()
            if transition and (transition.holds or transition.state == "ready"):
                # If a pattern gave it another key, that is the key in which nothing may overtake it.
                self._stopped.add(transition.key)

    def release(self, delivery: Delivery) -> None:
        is_rerun = delivery.message in self.reruns
        self.record(delivery, (failure_policy.isolated if is_rerun else failure_policy.released)(delivery))

    def release_pending(self) -> None:
        with self._lock:
            while self._pending:
                self.release(self._pending.popleft())

    def _add(self, settlement: Settlement, result: _Result) -> None:
        delivery, transition, has_run = result
        if not has_run:
            settlement.statistics.refund(delivery.tenant)
        if transition is None:
            settlement.finish(delivery)
            settlement.outcomes.setdefault(delivery.message, "filtered")
            settlement.statistics.filtered += 1
            return
        settlement.keep(delivery, transition)
        if transition.state == "dead":
            for notice in self._subscription.dead_letter_messages(self._bus, delivery, transition):
                notice.sender = settlement.subscription
                # Headers that are at their limit must not keep a dead letter from settling.
                with suppress(InvalidMessage):
                    add_default_headers(notice, propagated_headers(delivery, self._propagate))
                settlement.outgoing.append(notice)

    def begin_commit(self) -> Settlement:
        """All that is to be settled now. `end_commit` or `roll_back` must follow."""
        with self._lock:
            if self._is_abandoned:  # its successes are gone, and their writes must not commit without them
                raise ClaimLost
            settlement, self._successes = self._successes, Settlement(*self._ids)
            settlement.finish_handled(self._handled)
            self._committing, self._results, self._handled = self._results, [], []
            for result in self._committing:
                self._add(settlement, result)
            return settlement

    def end_commit(self) -> None:
        self.uncommitted, self._committing = [], []

    def roll_back(self) -> list[Delivery]:
        """Forget the successes since the last commit, and return their messages."""
        with self._lock:
            lost, self.uncommitted = self.uncommitted, []
            self._successes, self._handled = Settlement(*self._ids), []
            self._results, self._committing = self._committing + self._results, []
            keys = {each.key for each in lost}
            for index, (delivery, transition, has_run) in enumerate(self._results):
                # It came after a lost message of its key, which must not end up waiting behind it.
                if transition and transition.holds and delivery.key in keys:
                    self._results[index] = _Result(delivery, failure_policy.isolated(delivery), has_run)
            return lost

    def abandon(self, timed_out: Callable[[Delivery], Transition]) -> Settlement:
        """What to settle for the running message and its transaction. Nothing can commit after this."""
        with self._lock:
            overdue, lost = list(self.current), self.roll_back()
            for each in overdue:
                transition = timed_out(each)
                # Earlier messages of its key go back to the queue, and must not end up waiting behind it.
                would_block = transition.holds and any(one.key == each.key for one in lost)
                is_blamed = len(overdue) == 1 and not would_block
                self.record(each, transition if is_blamed else failure_policy.isolated(each), has_run=True)
            for each in lost:
                self.record(each, failure_policy.isolated(each), has_run=True)
            settlement = self.begin_commit()
            self._is_abandoned = True
            return settlement

    def settlement_of(self, transitions: Iterable[tuple[Delivery, Transition]]) -> Settlement:
        """A settlement of these transitions alone, apart from what has been recorded."""
        settlement = Settlement(*self._ids)
        for delivery, transition in transitions:
            self._add(settlement, _Result(delivery, transition, has_run=True))
        return settlement

    def submit_all(self) -> None:
        """Hand everything to the completer. No success may be waiting for a transaction."""
        with self._lock:
            if self._is_retained and self.current:
                self.submit_other_keys()
                return
            self._is_retained = False
            settlement = self.begin_commit()
            self.end_commit()
            if settlement:
                self._submit(settlement)

    def close(self) -> None:
        self._submit = lambda _: None

    def submit_other_keys(self) -> None:
        """Hand over the results for all keys but those of the open transaction, whose order it keeps."""
        with self._lock:
            busy = {each.key for each in (*self.uncommitted, *self.current)} - {None}
            settlement, results, self._results = Settlement(*self._ids), self._results, []
            for result in results:
                if result.delivery.key in busy and not (
                    result.transition and result.transition.state == "ready"
                ):
                    self._results.append(result)
                else:
                    self._add(settlement, result)
            if settlement:
                self._submit(settlement)
