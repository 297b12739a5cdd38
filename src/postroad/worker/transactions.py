"""Transaction strategies: how a run's effects and its acknowledgement come to commit together."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from postroad.core.coroutines import run_now
from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable, describe
from postroad.core.messages.delivery import Delivery
from postroad.core.runs.signals import HandlerTimeout
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.drivers import registry
from postroad.drivers.errors import IsolationRefused, is_conflict, is_too_late_for_isolation
from postroad.drivers.protocol import DbProvider, PendingResponse
from postroad.drivers.savepoint_markers import take_markers
from postroad.stores.protocol import Transaction
from postroad.worker import grouping
from postroad.worker.claim import Claim
from postroad.worker.middleware_protocol import Middleware, Step
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime

Hooks = Sequence[Callable[[], object]]


class TransactionStrategy(Middleware, ABC):
    """Each executor has its own strategy. The defaults are for a handler that has nothing to undo."""

    must_begin = False  # whether `begin_run` is to be called before each run

    def __init__(self, runner: SubscriptionRunner, claim: Claim) -> None:
        self._runner = runner
        self._claim = claim
        self._batch = runner.subscription.options.batch

    @abstractmethod
    def has_room_for(self, upcoming: Delivery) -> bool:
        """Whether this message may join the finished runs that are waiting for a commit."""

    async def begin_run(self, work: UnitOfWork) -> None:
        """Prepare the run's transaction, or raise `StoreUnavailable`."""

    def around_handler(self, step: Step) -> Step:
        """Wraps the step inside the application's middleware, whereas `around_step` is outside."""
        return step

    @abstractmethod
    async def commit(self, begins_next: bool) -> Hooks:
        """Returns the after-commit hooks. After an error, `roll_back` must follow."""

    async def end(self) -> None:
        """Called after a commit and its hooks."""

    async def undo_run(self, error: BaseException) -> bool:
        """Undo a failed run and keep the earlier ones, if that is possible."""
        return True

    async def roll_back(self, error: BaseException | None) -> bool:
        """Returns whether further messages may run."""
        return True

    def is_transient(self, error: BaseException) -> bool:
        """Whether the database caused an error, which then costs the message no attempt."""
        return False

    async def close(self) -> None:
        """Called when the executor ends."""

    # The methods below are called from other threads.

    @abstractmethod
    def submit_independent(self) -> None:
        """Submit for settlement everything that does not depend on the current run."""

    def abort(self) -> None:
        """Release the locks of a stuck run."""

    def pending_response(self) -> PendingResponse | None:
        return None


class NoTransactions(TransactionStrategy):
    """For a handler without `db`. The completer commits its sends and acknowledgements, many at once."""

    def has_room_for(self, upcoming: Delivery) -> bool:
        return self._batch is None or len(self._claim.uncommitted) < self._batch

    async def commit(self, begins_next: bool) -> Hooks:
        self._claim.submit_all()
        return ()

    def submit_independent(self) -> None:
        self._claim.submit_all()


class DbTransactions(TransactionStrategy):
    """The handler's writes through `db` and the settling are one transaction."""

    must_begin = True

    def __init__(
        self, runtime: Runtime, runner: SubscriptionRunner, claim: Claim, token: int, commits: bool
    ) -> None:
        super().__init__(runner, claim)
        assert runner.db_class
        self._db_class = runner.db_class
        self._runtime = runtime
        self._token = token
        self._commits = commits
        self._provider: DbProvider | None = None
        self._transaction: Transaction
        self._keys: set[str | None] = set()  # of the open transaction
        self._until_end = ExitStack()
        self._provider_lock = threading.Lock()
        self._has_sync_orm_in_task = False
        self._has_leaked_tasks = False

    def has_room_for(self, upcoming: Delivery) -> bool:
        provider, claim = self._provider, self._claim
        # A run with after-commit hooks commits at once, so that they run within its own timeout.
        if provider is None or provider.hooks or self._runner.subscription.inputs.is_batch:
            return False
        if self._batch is not None:
            return len(claim.uncommitted) < self._batch and grouping.may_share(
                claim.uncommitted[0], upcoming, self._runner.grouped_by, claim.reruns
            )
        # A handler may look for the effects of its key's earlier message through another connection.
        if upcoming.key is not None and upcoming.key in self._keys:
            return False
        if claim.reruns and not claim.reruns.isdisjoint((upcoming.message, claim.uncommitted[0].message)):
            return False
        return self._transaction.is_pristine

    async def begin_run(self, work: UnitOfWork) -> None:
        runtime = self._runtime
        try:
            if self._provider is None:
                self._provider = await runtime.connections.take(self._db_class, self._runner.id)
                is_sync_orm = self._provider.is_orm and not registry.driver_for(self._db_class).is_async
                self._has_sync_orm_in_task = is_sync_orm and self._runner.is_async
                isolation = self._runner.subscription.options.isolation
                self._transaction = runtime.store.transaction(
                    self._provider.connection, runtime.worker, self._token, isolation
                )
            if not self._transaction.is_open:
                if runtime.store.has_one_writer and self._runner.is_async:
                    self._until_end.enter_context(runtime.async_writer)
                self._provider.connection.attach()
            await self._transaction.begin_run()
            if self._runner.blocks_loop:
                # Waiting for a lock blocks the loop, which the handler that holds the lock may need.
                await self._provider.connection.shorten_lock_timeout()
        except Exception as error:
            await self._discard()
            raise StoreUnavailable(runtime.store.address.scrub(describe(error))) from None
        self._keys.add(work.delivery.key)

    def around_step(self, step: Step) -> Step:
        return partial(self._run_with_db, step)

    async def _run_with_db(self, step: Step, work: UnitOfWork) -> None:
        provider, scope = self._provider, work.scope
        assert provider
        if (db := await self._on_db(work, provider.check_out())) is not scope.db:
            scope.db = db
            scope.provided.update(dict.fromkeys(self._runner.dependencies.db_annotations, db))
        try:
            await step(work)
        except BaseException as error:
            # A task that outlives a failed run, as after `gather`, may still write. A connection that
            # cannot refuse such writes, such as sqlite3's, is closed before anything could commit.
            is_guarded = provider.connection.is_guarded and not self._runtime.store.has_one_writer
            if not is_guarded and self._runtime.loop.has_stray_tasks():
                self._has_leaked_tasks = provider.connection.is_dirty = True
            try:
                await self._on_db(work, provider.check_in(False))
            except Exception:
                provider.connection.is_dirty = True
            if is_too_late_for_isolation(error):
                raise IsolationRefused from error
            raise
        await self._on_db(work, provider.check_in(True))
        if not provider.connection.is_guarded and self._runtime.loop.has_stray_tasks():
            provider.connection.is_dirty = True
        if work.marked:
            kept = await take_markers(provider.connection.connection)
            undone = {
                id(each) for number, sent in enumerate(work.marked) if number not in kept for each in sent
            }
            work.outgoing[:] = [each for each in work.outgoing if id(each) not in undone]

    def around_handler(self, step: Step) -> Step:
        async def flushing(work: UnitOfWork) -> None:
            """An ORM's listeners and hooks must see what middleware has set, as the handler did."""
            await step(work)
            if self._provider and self._provider.is_orm:
                await self._on_db(work, self._provider.flush())
                work.hooks_context = copy_context()

        return flushing

    def _on_db(self, work: UnitOfWork, call: Coroutine[Any, Any, Any]) -> Any:
        """A sync ORM runs the application's listeners, so it stays off the event loop."""
        return work.scope.scheduler.call_sync(partial(run_now, call)) if self._has_sync_orm_in_task else call

    async def commit(self, begins_next: bool) -> Hooks:
        if self._provider is None:  # The watchdog has aborted the transaction.
            raise ClaimLost
        if not self._commits:
            await self.roll_back(None)
            self._claim.submit_all()
            return ()
        settlement, hooks = self._claim.begin_commit(), self._provider.hooks
        if settlement.outgoing or settlement.writes or settlement.transitions:
            touched = self._claim.deliveries if settlement.transitions else self._claim.uncommitted
            sensitivity = self._runner.subscription.options.sensitivity
            settlement.is_sensitive = sensitivity.covers(touched) or sensitivity.covers(settlement.outgoing)
        await self._transaction.commit(settlement, begins_next and not hooks)
        self._runtime.record_settled(self._runner, self._claim, settlement)
        self._claim.end_commit()
        return hooks

    async def end(self) -> None:
        self._keys.clear()
        self._has_leaked_tasks = False
        self._until_end.close()
        if provider := self._provider:
            provider.hooks = ()
            provider.connection.detach()
            if provider.connection.is_dirty or provider.connection.is_broken:
                self._put_back(is_reusable=False)

    async def undo_run(self, error: BaseException) -> bool:
        if self._provider:
            self._provider.hooks = ()
        if self._has_leaked_tasks:
            return False
        return not self.is_transient(error) and await self._transaction.undo_run()

    async def roll_back(self, error: BaseException | None) -> bool:
        if self._provider is None:
            return True
        if error is None or is_conflict(error) or not self.is_transient(error):
            with suppress(Exception):
                await self._transaction.rollback()
                await self.end()
                return True
        await self._discard()
        return False

    async def _discard(self) -> None:
        """After a transient error, neither this connection nor the idle connections can be trusted."""
        if self._provider is None:
            return
        with suppress(Exception):
            await self._transaction.discard(self._runtime.blocking)
        self._provider.connection.is_dirty = True
        await self.end()
        self._runtime.connections.close_idle(self._db_class)

    def is_transient(self, error: BaseException) -> bool:
        if isinstance(error, HandlerTimeout):
            return False
        is_broken = self._provider is not None and self._provider.connection.is_broken
        return is_broken or self._runtime.store.is_transient(error) or isinstance(error, StoreUnavailable)

    async def close(self) -> None:
        if self._provider and self._transaction.is_open:
            await self.roll_back(None)
        self._until_end.close()
        self._put_back(is_reusable=True)

    def _put_back(self, is_reusable: bool) -> None:
        if provider := self._take_provider():
            self._runtime.connections.put(self._db_class, self._runner.id, provider, is_reusable)

    def _take_provider(self) -> DbProvider | None:
        """Only one caller gets the provider, even if the executor and the watchdog both try."""
        with self._provider_lock:
            provider, self._provider = self._provider, None
        return provider

    def submit_independent(self) -> None:
        self._claim.submit_other_keys()

    def abort(self) -> None:
        if self._take_provider():
            self._runtime.connections.forget(self._db_class, self._runner.id)
            with suppress(StoreError):  # The store retries when it next reaches the server.
                self._transaction.abort()
            self._until_end.close()

    def pending_response(self) -> PendingResponse | None:
        provider = self._provider
        return provider.connection.pending_response() if provider else None
