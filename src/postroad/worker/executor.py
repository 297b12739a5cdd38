"""Runs the messages of one claim, one after another, each as if it were alone.

A failure counts against a message only if it is known to be its own. When a list or a shared
transaction fails, each of its messages therefore runs once more, by itself.
"""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from postroad.core.errors import ClaimLost, StoreUnavailable
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.sensitivity import Addressed
from postroad.core.runs.settlement import Settlement
from postroad.core.runs.signals import HandlerTimeout
from postroad.core.runs.unit_of_work import UnitOfWork, current_work
from postroad.telemetry.logs import log
from postroad.telemetry.masked_errors import masked_error
from postroad.worker import failure_policy, grouping
from postroad.worker.claim import Claim
from postroad.worker.invoker import Invoker
from postroad.worker.middleware.pipeline import pipeline
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime
from postroad.worker.scopes import StateUnreadable, scope_for, stored_state
from postroad.worker.screening import FILTERED, screen
from postroad.worker.threads import PinnedThread
from postroad.worker.transactions import DbTransactions, NoTransactions, TransactionStrategy

Submit = Callable[["Executor", Settlement], None]

_MIN_HOOK_SECONDS = 1.0  # or a run that ends just in time would lose its hooks
_OVERRUN = 5  # times the sizer's budget; past this the rest go back to the queue, for other executors


class Executor:
    """Settlements that no handler's transaction carries go to `submit`, which is the completer's.

    With `commits=False`, as in a dry run, all go there and the handlers' writes are rolled back.
    """

    def __init__(
        self,
        runtime: Runtime,
        runner: SubscriptionRunner,
        deliveries: list[Delivery],
        submit: Submit,
        commits: bool = True,
    ) -> None:
        self.runtime = runtime
        self.runner = runner
        self.deliveries = deliveries
        self.token = deliveries[0].claim
        self.claimed_at = time.monotonic()
        self.size = sum(len(delivery.body or b"") for delivery in deliveries)
        self.has_all_keys = False  # another claim found no key that this one does not have
        self.is_stopping = False  # start no more messages
        self.is_abandoned = False  # its handler would not stop, and it may settle nothing more
        self.is_refused = False  # one of its settlements was refused, so later ones would be out of order
        self.busy_since: float | None = None  # when the current run, commit or hook began
        self.invoker: Invoker | None = None
        self._task: asyncio.Task[Any] | None = None  # if it runs on the event loop
        self._submit, self._commits = submit, commits
        self._options = runner.subscription.options
        self.is_cancelled = False
        self._last_work: UnitOfWork | None = None
        self._last_context = Context()
        self._last_seconds_left = 0.0
        self._runs, self._seconds = 0, 0.0
        ordered = grouping.grouped(deliveries, runner.grouped_by) if runner.shares_runs else deliveries
        self.claim = Claim(runtime.app, runner, runtime.worker, ordered, self._submit_unless_abandoned)
        self.errors = self.claim.errors
        self.transactions: TransactionStrategy = (
            DbTransactions(runtime, runner, self.claim, self.token, commits)
            if runner.driver
            else NoTransactions(runner, self.claim)
        )

    def _submit_unless_abandoned(self, settlement: Settlement) -> None:
        if not self.is_abandoned:
            self._submit(self, settlement)

    async def run(self) -> None:
        """Raises `StoreUnavailable` after giving its messages back, and `ClaimLost` without."""
        invoker = self._set_up()
        try:
            await self._process(self.claim)
        except StoreUnavailable:
            await self._give_back()
            self._finish()
            raise
        else:
            self._finish()
        finally:
            self.busy_since = None
            invoker.close()
            if not self.is_abandoned:
                await self.transactions.close()

    def _set_up(self) -> Invoker:
        runtime, runner = self.runtime, self.runner
        self._task = asyncio.current_task() if runner.executes_on_loop else None
        thread = PinnedThread(runtime.threads if runner.executes_on_loop else None)
        invoker = self.invoker = Invoker(runtime.loop, thread, runner.is_async, runner.timeout)
        self._scope = scope_for(runtime, runner, self.claim, invoker, self.claimed_at)
        self._process, self._screen, self._step = pipeline(
            runtime,
            runner,
            self._scope,
            invoker,
            self.transactions,
            self._commits,
            partial(self._process_claim, invoker),
            partial(screen, runner.subscription, self.errors),
        )
        return invoker

    async def _process_claim(self, invoker: Invoker, claim: Claim) -> None:
        await self._run_all(invoker)
        if not self.is_abandoned:
            sizer = self.runner.sizer
            sizer.observe(len(self.deliveries), self._runs, self._seconds)
            if claim.reruns:
                sizer.start_over()
            elif claim.has_woken:
                sizer.observe_cut_short(len(self.deliveries), self._runs)

    async def _run_all(self, invoker: Invoker) -> None:
        """Run each message, and commit whenever the transaction strategy has no room for the next."""
        claim, transactions = self.claim, self.transactions
        next_work = self._next_list if self.runner.subscription.inputs.is_batch else self._next_message
        while not self.is_abandoned:
            upcoming = None if self.is_stopping else claim.peek()
            if upcoming is None:
                claim.release_pending()
            if claim.uncommitted and not (upcoming and transactions.has_room_for(upcoming)):
                await self._commit(invoker, begins_next=upcoming is not None)
            elif upcoming is None:
                return
            else:
                # Decoding and `where=` are the application's code too, so the timeout covers them.
                self.busy_since = now = time.monotonic()
                invoker.start_timeout(now, invoker.timeout)
                if (work := next_work()) is not None and not self.is_abandoned:
                    await self._run(invoker, work, now)
                invoker.deadline = math.inf

    def _next_message(self) -> UnitOfWork | None:
        if (delivery := self.claim.take()) is None:
            return None
        screened = self._screen(delivery)
        if screened is FILTERED or type(screened) is Transition:
            self.claim.record(delivery, screened if type(screened) is Transition else None)
            return None
        return UnitOfWork(self._scope, delivery, screened)

    def _next_list(self) -> UnitOfWork | None:
        claim, limit = self.claim, self._options.batch or math.inf
        members: dict[int, Delivery] = {}
        messages: list[Any] = []
        while len(messages) < limit and (upcoming := claim.peek()):
            if messages and not grouping.may_share(
                claim.current[0], upcoming, self.runner.grouped_by, claim.reruns
            ):
                break
            if (delivery := claim.take()) is None:
                continue
            screened = self._screen(delivery)
            if screened is not FILTERED and type(screened) is not Transition:
                members[id(screened)] = delivery
                messages.append(screened)
            elif messages and type(screened) is Transition and screened.holds:
                claim.put_back([delivery])  # it must not hold up the earlier ones of its key
                break
            else:
                claim.record(delivery, screened if type(screened) is Transition else None)
        return UnitOfWork(self._scope, members[id(messages[0])], messages, members) if messages else None

    async def _run(self, invoker: Invoker, work: UnitOfWork, began: float) -> None:
        if self.transactions.must_begin:  # waiting for a connection or a lock is not the handler's time
            self.busy_since, invoker.deadline = None, math.inf
            await self.transactions.begin_run(work)
            self.busy_since = began = time.monotonic()
            invoker.start_timeout(began, invoker.timeout)
        context = Context()
        context.run(current_work.set, work)
        error = await invoker.run(self._step(work), context)
        if work.hooks_context:  # cleared, since the two refer to each other
            context, work.hooks_context = work.hooks_context, None
        seconds = time.monotonic() - began
        seconds_left = invoker.timeout + invoker.excused_seconds - seconds
        invoker.deadline, work.open = math.inf, False
        if self.is_abandoned:
            return
        self._runs += len(work.deliveries)
        self._count_time(seconds)
        if error is None:
            self._last_work, self._last_context, self._last_seconds_left = work, context, seconds_left
            self.claim.succeed(work, seconds)
        else:
            await self._fail(work, error)

    def _count_time(self, seconds: float) -> None:
        self._seconds += seconds
        if self._seconds > _OVERRUN * self.runner.sizer.budget:
            self.is_stopping = True

    async def _commit(self, invoker: Invoker, begins_next: bool) -> None:
        self.busy_since = began = time.monotonic()
        is_shared = len(self.claim.uncommitted) > 1
        try:
            hooks = await self.transactions.commit(begins_next)
        except ClaimLost:
            raise
        except Exception as error:
            if self._last_work:
                self._last_work.has_failed = True
            await self._roll_back(error)
            return
        if hooks and self._last_work:
            await self._call_hooks(invoker, self._last_work, hooks)
        if not self.is_abandoned:
            await self.transactions.end()
        if hooks or not is_shared:  # counting a shared commit would shrink batches, and so add commits
            self._count_time(time.monotonic() - began)

    async def _call_hooks(
        self, invoker: Invoker, work: UnitOfWork, hooks: Sequence[Callable[[], object]]
    ) -> None:
        """A run that leaves hooks is the last of its transaction. They get what is left of its timeout."""

        async def call(hook: Callable[[], Any]) -> None:
            if inspect.iscoroutine(result := await invoker.call_sync(hook)):
                await invoker.call_async(result)

        invoker.start_timeout(time.monotonic(), max(self._last_seconds_left, _MIN_HOOK_SECONDS))
        work.is_in_hooks = True
        for hook in hooks:
            if (error := await invoker.run(call(hook), self._last_context)) is not None:
                self.errors.setdefault(work.delivery.message, error)  # A test harness raises it.
                name, id = self.runner.subscription.name, work.delivery.id
                masked = masked_error(error, work.is_sensitive)
                log.error("%s: %s has committed, but an after-commit hook failed", name, id, exc_info=masked)
        invoker.deadline, work.is_in_hooks = math.inf, False

    async def _fail(self, work: UnitOfWork, error: BaseException) -> None:
        work.has_failed, error = True, failure_policy.unwrapped(error)
        if isinstance(error, StateUnreadable):
            raise error
        if self.is_cancelled or (self.invoker and self.invoker.is_interrupted):
            await self._give_back()
        elif self.claim.uncommitted and await self.transactions.undo_run(error):
            self._record_failure(work.deliveries, error, work.touched)
        else:
            await self._roll_back(error, work)

    async def _roll_back(self, error: BaseException, work: UnitOfWork | None = None) -> None:
        is_transient = self.transactions.is_transient(error)
        if not await self.transactions.roll_back(error):
            self.is_stopping = True
        lost = self.claim.roll_back()
        if lost:
            self._scope.state = stored_state(self.runtime, self.runner)
        lost += work.deliveries if work else ()
        if is_transient and len(lost) == 1 and (transition := failure_policy.interrupted(lost[0])):
            self.claim.record(lost[0], transition, has_run=True)
            return
        if is_transient and len(lost) > 1:
            self.runner.sizer.observe_deadlock()
        self._record_failure(lost, error, work.touched if work else ())

    def _record_failure(
        self, deliveries: Sequence[Delivery], error: BaseException, touched: Sequence[Addressed]
    ) -> None:
        if len(deliveries) == 1:
            self.claim.record(deliveries[0], self._transition_of(deliveries[0], error, touched), has_run=True)
            return
        name, cause = self.runner.subscription.name, type(error).__name__
        log.info("%s: %d messages failed together (%s), so each runs by itself", name, len(deliveries), cause)
        self.claim.reruns.update(each.message for each in deliveries)
        self.claim.put_back(deliveries)

    def _transition_of(
        self, delivery: Delivery, error: BaseException, touched: Sequence[Addressed] = ()
    ) -> Transition:
        has_wait_expired = delivery.message in self.claim.expired_waits
        if transition := failure_policy.without_attempt(delivery, self._options, error, has_wait_expired):
            return transition
        self.errors[delivery.message] = error
        is_sensitive = self._options.sensitivity.covers([delivery, *touched])
        self.claim.errors_to_log[delivery.message] = masked_error(error, is_sensitive)
        return failure_policy.failed(delivery, self._options, error, touched=touched)

    async def _give_back(self) -> None:
        """Stop, and spend no attempt on what has not committed."""
        self.is_stopping = True
        await self.transactions.roll_back(None)
        lost = self.claim.roll_back() if self.runner.driver else []
        self.claim.put_back([*lost, *self.claim.current])

    def _finish(self) -> None:
        if not self.is_abandoned:
            self.claim.release_pending()
            self.claim.submit_all()

    def dispose(self) -> None:
        """Break its reference cycles, so that the bodies leave memory now and not at the next collection."""
        self.claim.close()
        self.errors.clear()
        self.claim.errors_to_log.clear()
        vars(self).pop("_process", None)

    def after_refusal(self, deliveries: Sequence[Delivery], error: BaseException) -> Settlement:
        """What to settle instead, when the store has refused these messages' settlement."""
        if len(deliveries) == 1:
            return self.claim.settlement_of([(deliveries[0], self._transition_of(deliveries[0], error))])
        return self.claim.settlement_of([(each, failure_policy.isolated(each)) for each in deliveries])

    # The watchdog calls the rest, from its own thread.

    def release_others(self) -> None:
        """Give up all but the running message, so that one slow run holds up only its own key."""
        self.claim.release_pending()
        self.transactions.submit_independent()

    def cancel(self) -> None:
        """End an async run now, with no attempt spent."""
        self.is_cancelled = self.is_stopping = True
        if self.invoker and self.invoker.task:
            self.invoker.cancel()

    def abandon(self, has_blocked_loop: bool) -> Settlement:
        """Give up on a handler that cannot be stopped. Settle the result once its process has ended."""

        def timed_out(delivery: Delivery) -> Transition:
            transition = self._transition_of(delivery, HandlerTimeout(self._options.timeout or 0))
            if has_blocked_loop:  # its retries then run with no other async handler beside them
                transition.crash_count = failure_policy.ALONE_FROM
            return transition

        self.release_others()
        self.is_abandoned = self.is_stopping = True
        return self.claim.abandon(timed_out)

    def abandon_without_blame(self) -> None:
        """For an executor stuck behind another run. Its messages go back to the queue at the exit."""
        self.release_others()
        self.is_abandoned = self.is_stopping = True
        self.claim.abandon(failure_policy.released)

    def owns(self, task: asyncio.Task[Any]) -> bool:
        return task is self._task or (self.invoker is not None and task is self.invoker.task)

    def describe_run(self) -> str:
        """For the log."""
        running = self.claim.current or (self._last_work.deliveries if self._last_work else self.deliveries)
        what = running[0].id if len(running) == 1 else f"{len(running)} messages"
        is_in_hooks = self._last_work is not None and self._last_work.is_in_hooks
        return f"{self.runner.subscription.name}: {'the after-commit hooks of ' * is_in_hooks}{what}"
