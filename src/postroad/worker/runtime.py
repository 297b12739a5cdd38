"""What a worker keeps open for its handlers: their resources, connections, threads and event loop."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any, Self, TypeVar

from postroad.core.coroutines import run_now
from postroad.core.errors import DeclarationError, StoreUnavailable, describe
from postroad.core.handlers.resources import Resource
from postroad.core.runs.settlement import Settlement
from postroad.drivers.errors import is_connection_failure
from postroad.sending.backpressure import Throttle
from postroad.telemetry.logs import label_records_of_runs, log_failures
from postroad.worker.application import Application
from postroad.worker.claim import Claim
from postroad.worker.connections import Connections
from postroad.worker.event_loop import EventLoop
from postroad.worker.pipe import Limits
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.threads import Threads

Result = TypeVar("Result")

_BACKLOG_JOBS_AT_START = 2.0  # seconds; what takes longer is left to the supervisor


class Runtime:
    """A context manager. `replacements` are used instead of the application's resources, by type."""

    def __init__(
        self,
        app: Application,
        worker: int,
        replacements: Mapping[Any, object] | None = None,
        limits: Limits | None = None,
        loop: EventLoop | None = None,
    ) -> None:
        self._limits = limits or Limits()
        self.app = app
        self.store = app.store
        self.worker = worker
        self.loop = loop or EventLoop()
        self.threads = Threads()
        self.connections = Connections(
            app.store, self.loop, self.blocking, self._limits.max_connections, app.openers
        )
        self.resources: dict[Any, object] = dict(replacements or {})
        self.runners: list[SubscriptionRunner] = []
        self.throttle = Throttle(app.store)
        self.has_sent = False  # since other workers were last notified
        # Where the store has one writer, an async run holds this until its hooks have ended. A hook that
        # waits on the event loop for the write lock would otherwise deadlock with the next async run.
        self.async_writer = threading.Lock()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        app, replaced = self.app, set(self.resources)
        label_records_of_runs()
        with self._stack as opening:
            for close in (self.threads.close, self.loop.close, self.connections.close):
                self._stack.callback(close)
            ids = app.start()
            names = self.store.registry.first_names()
            self.runners = [
                SubscriptionRunner(
                    app,
                    each,
                    ids[each.name],
                    names[ids[each.name]],
                    app.dependencies(each, replaced),
                    self._limits.has_timeouts,
                )
                for each in app.to_run
            ]
            self.resize_pool()
            self.store.backlog_jobs.work(_BACKLOG_JOBS_AT_START)
            self.wake_newer_versions()
            for resource in app.resources_to_open():
                self._provide(resource)
            for db_class, runner in {each.db_class: each for each in self.runners}.items():
                if db_class:
                    self._check_db_class(db_class, runner)
            self._stack = opening.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def resize_pool(self) -> None:
        self.connections.resize(
            each.concurrency for each in self.runners if each.concurrency and each.may_connect
        )

    def wake_newer_versions(self) -> None:
        """Queue the messages that older code could not read. In a rolling deploy, more keep coming."""
        known: dict[str, dict[int, int]] = {}
        for runner in self.runners:
            for name, declared in runner.subscription.inputs.types.items():
                if declared.version > 1:
                    known.setdefault(name, {})[runner.id] = declared.version
        if known:
            self.store.backlog.wake_known_versions(known)

    def _provide(self, resource: Resource) -> object:
        if resource.type not in self.resources:
            function, arguments = resource.function, {}
            for name, wanted in function.injected.items():
                if wanted in self.resources:
                    arguments[name] = self.resources[wanted]
                elif wanted in self.app.resources:
                    arguments[name] = self._provide(self.app.resources[wanted])
                elif name not in function.optional:
                    raise DeclarationError(
                        f"{function.name} needs a {getattr(wanted, '__name__', wanted)}, which only another "
                        "@bus.resource can provide"
                    )
            self.resources[resource.type] = self._open(resource, arguments)
        return self.resources[resource.type]

    def _open(self, resource: Resource, arguments: dict[str, object]) -> object:
        call = resource.function.call
        if not resource.function.is_async:
            return (
                self._stack.enter_context(contextmanager(call)(**arguments))
                if resource.yields
                else call(**arguments)
            )
        if not resource.yields:
            return self.loop.wait(call(**arguments))
        stack = AsyncExitStack()
        self._stack.callback(lambda: self.loop.wait(stack.aclose()))
        return self.loop.wait(stack.enter_async_context(asynccontextmanager(call)(**arguments)))

    def _check_db_class(self, db_class: type, runner: SubscriptionRunner) -> None:
        """An outage is reported as one, so that the supervisor tries again instead of exiting."""
        try:
            self.complete(runner, self._check_connection(db_class, runner.id))
        except Exception as error:
            if self.store.is_transient(error) or is_connection_failure(error, self.store.address):
                cause = self.store.address.scrub(describe(error))
                raise StoreUnavailable(f"cannot open the {db_class.__name__} for handlers: {cause}") from None
            raise

    async def _check_connection(self, db_class: type, owner: int) -> None:
        provider = await self.connections.take(db_class, owner)
        try:
            provider.connection.attach()
            await self.store.check(provider.connection.connection)
        finally:
            provider.connection.detach()
            self.connections.put(db_class, owner, provider, is_reusable=False)

    def complete(self, runner: SubscriptionRunner, work: Coroutine[Any, Any, None]) -> None:
        """Run a coroutine to its end, in this thread or on the loop, as that subscription's executors run."""
        if runner.executes_on_loop:
            self.loop.wait(work)
        else:
            run_now(work)

    async def blocking(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Make a blocking call, on another thread if this one is the event loop's."""
        if not self.loop.is_current:
            return call(*arguments)
        result: Result = await asyncio.wrap_future(self.threads.submit(call, *arguments))
        return result

    def store_time(self, claimed_at: float, claimed_at_monotonic: float) -> float:
        """The store's clock now, from what it read at a claim."""
        return claimed_at + time.monotonic() - claimed_at_monotonic

    def record_settled(self, runner: SubscriptionRunner, claim: Claim, settlement: Settlement) -> None:
        if settlement.outgoing:
            self.has_sent = True
            self.throttle.record_sent(runner.id, settlement.outgoing)
        if settlement.transitions:
            log_failures(
                runner.subscription.name, claim.deliveries, settlement.transitions, claim.errors_to_log
            )
