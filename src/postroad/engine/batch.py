"""Takes one claim's messages through their subscription's step, one after another."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from postroad.core.delivery import Delivery, Outcome
from postroad.core.errors import StoreUnavailable
from postroad.core.settlement import Settlement
from postroad.core.signals import HandlerTimeout, Wait
from postroad.core.state import BatchState, StateRow
from postroad.core.turn import Scope, Turn, current_turn
from postroad.core.versions import NewerVersion
from postroad.engine import loops, outcomes, sharing, tracing
from postroad.engine.alarm import Alarm
from postroad.engine.flow import Flow
from postroad.engine.ledger import Ledger
from postroad.engine.runtime import Runtime
from postroad.engine.screening import FILTERED, screen
from postroad.stores.backlog import has_earlier_work

Result = TypeVar("Result")
Submit = Callable[["Batch", Settlement], None]

_OVERRUN = 5  # budgets; past this the rest go back in line, so that what is done commits


class StateUnreadable(StoreUnavailable):
    """It surfaces in the middle of a step, and is no fault of the message."""


class Batch:
    """A batch whose handler holds no transaction. What it settles goes to `submit`."""

    def __init__(self, runtime: Runtime, flow: Flow, deliveries: list[Delivery], submit: Submit) -> None:
        self.runtime = runtime
        self.flow = flow
        self.deliveries = deliveries
        self.claim = deliveries[0].claim
        self.claimed_at = time.monotonic()
        self.size = sum(len(delivery.body or b"") for delivery in deliveries)
        self.errors: dict[int, BaseException] = {}  # what the handler raised, by message
        self.has_all_keys = False  # a claim beside it found nothing free
        self.is_stopping = False  # start no more messages
        self.is_abandoned = False  # its handler would not stop, and it may settle nothing more
        self.is_spoiled = False  # one of its settlements was refused, so later ones would be out of order
        self._submit = submit
        self._options = flow.subscription.options
        app = runtime.app
        self._screen = partial(sharing.screen, app.name, app.share) if app.share else screen
        self._spans = tracing.spans()
        self._step = self._spans.around(flow.subscription.step) if self._spans else flow.subscription.step
        self._alarm = Alarm(self._options.timeout)
        self._lock = threading.Lock()  # against `rescue` and `abandon`, which the watchdog calls
        self._in_hand: tuple[Sequence[Delivery], float] | None = None  # and since when
        self._is_in_step = False
        self._last_looks: set[int] = set()
        self._begin(deliveries)

    def _begin(self, deliveries: Sequence[Delivery]) -> None:
        app = self.runtime.app
        self._pending = deque(deliveries)
        self._ledger = Ledger(self.flow, self.runtime.worker)
        self._list_size = len(deliveries)
        self._provided = dict(self.runtime.resources)
        self._scope = Scope(
            app.name,
            app.store.address,
            app.retention,
            self.flow.subscription,
            self.flow.id,
            self._provided,
            BatchState(self._read_state),
            self._alarm.watch if self.flow.runs_on_loop else self._on_loop,
        )

    async def run(self) -> None:
        await self._work()
        self.submit(self._ledger.take())

    def submit(self, settlement: Settlement) -> None:
        if settlement and not self.is_abandoned:
            self._submit(self, settlement)

    async def _work(self) -> None:
        await self._look_ahead()
        began, runs, seconds = time.monotonic(), 0, 0.0
        next_turn = self._next_list if self.flow.subscription.inputs.is_batch else self._next_turn
        while self._pending and self._may_go_on():
            if (turn := next_turn()) is None:
                continue
            started = time.monotonic()
            self._in_hand = (turn.deliveries, started)
            error = await self._attempt(turn)
            ended = time.monotonic()
            self._in_hand = None
            if error is None:
                self._ledger.succeed(turn, turn.delivery.message in self._last_looks, ended - started)
            else:
                self._fail(turn, error)
            runs += len(turn.deliveries)
            seconds += ended - started
            if ended - began > _OVERRUN * self.flow.pace.budget:
                break
        self._in_hand = None
        self._alarm.stop()
        self._release_pending()
        self.flow.pace.observe(len(self.deliveries), runs, seconds)
        if self._ledger.has_woken:
            self.flow.pace.note_cut_short(len(self.deliveries), runs)

    def _may_go_on(self) -> bool:
        return not self.is_stopping

    async def _look_ahead(self) -> None:
        subscription, app = self.flow.subscription, self.runtime.app
        verdicts: dict[tuple[str, float], bool] = {}
        for each in self._pending:
            # Asked before the handler looks, so that its look sees all that came in time.
            if each.awaits and each.wait_until is not None and each.wait_until <= each.claimed_at:
                wait = (each.awaits, each.wait_until)
                if wait not in verdicts:
                    verdicts[wait] = await self._blocking(has_earlier_work, app.store, app.name, *wait)
                if not verdicts[wait]:
                    self._last_looks.add(each.message)
        if subscription.keeps_state:
            await self._scope.state.load(
                (each.key, part)
                for each in self._pending
                if each.key
                for part in subscription.state_parts(each)
            )

    def _screen_next(self) -> tuple[Delivery, Any]:
        delivery = self._pending.popleft()
        if self._ledger.is_stopped(delivery.key):
            return delivery, outcomes.released(delivery)
        self._in_hand = ((delivery,), time.monotonic())
        return delivery, self._screen(self.flow.subscription, delivery, self.errors)

    def _next_turn(self) -> Turn | None:
        delivery, message = self._screen_next()
        if message is FILTERED or type(message) is Outcome:
            self._ledger.pass_over(delivery, message)
            return None
        return Turn(self._scope, delivery, message)

    def _next_list(self) -> Turn | None:
        members: dict[int, Delivery] = {}
        messages: list[Any] = []
        while self._pending and len(messages) < self._list_size:
            delivery, message = self._screen_next()
            if message is not FILTERED and type(message) is not Outcome:
                members[id(message)] = delivery
                messages.append(message)
            elif messages and type(message) is Outcome and message.holds:
                self._pending.appendleft(delivery)  # it must not hold up the earlier ones of its key
                break
            else:
                self._ledger.pass_over(delivery, message)
        return Turn(self._scope, members[id(messages[0])], messages, members) if messages else None

    async def _attempt(self, turn: Turn) -> BaseException | None:
        previous = current_turn.set(turn)
        self._is_in_step = True
        try:
            await self._step(turn)
        except BaseException as error:
            return error
        finally:
            turn.open = False
            current_turn.reset(previous)
            with self._lock:
                self._is_in_step = False
        app = self.runtime.app
        if turn.outgoing and loops.goes_too_far(turn, app.max_hops):
            return await self._blocking(loops.too_many_hops, app.store, turn, app.max_hops)
        return None

    def _fail(self, turn: Turn, error: BaseException) -> None:
        if isinstance(error, StateUnreadable):
            raise error
        if len(turn.deliveries) > 1:
            # Nobody knows which message of a list was at fault, so each half gets its own run.
            self._pending.extendleft(reversed(turn.deliveries))
            self._list_size = len(turn.deliveries) // 2
        else:
            self._ledger.keep(turn.delivery, self._outcome_of(turn.delivery, error, turn.recalled))
            self._list_size = len(self.deliveries)

    def _outcome_of(
        self, delivery: Delivery, error: BaseException, recalled: Sequence[Delivery] = ()
    ) -> Outcome:
        if isinstance(error, Wait):
            is_last_look = delivery.message in self._last_looks
            return outcomes.waiting(delivery, self._options, error.awaits, error.timeout, is_last_look, False)
        if isinstance(error, NewerVersion):  # of a part that a pattern has kept
            return outcomes.ahead_of_code(delivery, error)
        self.errors[delivery.message] = error
        return outcomes.failed(delivery, self._options, error, recalled=recalled)

    def _release_pending(self) -> None:
        while self._pending:
            delivery = self._pending.popleft()
            self._ledger.pass_over(delivery, outcomes.released(delivery))

    def without_culprit(self, deliveries: Sequence[Delivery], error: BaseException | None) -> Settlement:
        """What to settle when a commit has failed. The error is a message's own only if it was alone."""
        ledger = Ledger(self.flow, self.runtime.worker)
        if error is not None and len(deliveries) == 1:
            ledger.keep(deliveries[0], self._outcome_of(deliveries[0], error))
        else:
            self.flow.pace.start_over()
            for delivery in deliveries:
                ledger.pass_over(delivery, outcomes.released(delivery))
        return ledger.take()

    async def _on_loop(self, work: Awaitable[Any]) -> Any:
        """From a batch that runs on a thread."""
        return self.runtime.loop.wait(self._alarm.watch_once(work))

    async def _blocking(self, call: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.to_thread(call, *arguments) if self.flow.runs_on_loop else call(*arguments)

    async def _read_state(self, wanted: Sequence[tuple[str, str | None]]) -> list[StateRow]:
        try:
            return await self._blocking(self.runtime.store.read_state, self.flow.id, wanted)
        except StoreUnavailable as error:
            raise StateUnreadable(error) from None

    def seconds_in_hand(self) -> float:
        """How long the user's code has been at the current message."""
        in_hand = self._in_hand
        return time.monotonic() - in_hand[1] if in_hand else 0.0

    def rescue(self) -> None:
        """Settle all but the running message, so that one slow run holds up only its own key."""
        with self._lock:
            if self._is_in_step:
                self._release_pending()
                self.submit(self._ledger.take())

    def abandon(self) -> Settlement:
        """Give up on a handler that cannot be stopped. Settle the result once its process has ended."""
        with self._lock:
            self.is_abandoned = self.is_stopping = True
            deliveries = self._in_hand[0] if self._in_hand else ()
        ledger = Ledger(self.flow, self.runtime.worker)
        for each in deliveries:
            outcome = self._outcome_of(each, HandlerTimeout(self._options.timeout or 0))
            # Earlier messages of its key may go back in line, and must not stay behind a dead letter.
            is_first = each is next(other for other in self.deliveries if other.key == each.key)
            would_block = outcome.state == "dead" and outcome.holds and not is_first
            ledger.keep(each, outcomes.suspected(each) if would_block or len(deliveries) > 1 else outcome)
        return ledger.take()
