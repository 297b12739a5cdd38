"""What a worker keeps open for its handlers: their resources, connections and event loop."""

import secrets
import threading
from collections.abc import Awaitable, Coroutine, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, Self, TypeVar

from postroad.core.coroutines import run_now
from postroad.core.errors import DeclarationError
from postroad.core.resources import Resource
from postroad.drivers.protocol import HandlerConnection
from postroad.engine.application import Application
from postroad.engine.event_loop import EventLoop
from postroad.engine.flow import Flow
from postroad.stores.deploys import wake_readable
from postroad.stores.reshaping import Reshaper

Result = TypeVar("Result")

_RESHAPE_AT_START = 2.0  # seconds; what takes longer is left to the supervisor


def new_worker_id() -> int:
    return secrets.randbits(53)  # exact in JSON


class Runtime:
    """A context manager. `replacements` stand in for resources, by type."""

    def __init__(
        self, app: Application, worker: int, replacements: Mapping[Any, object] | None = None
    ) -> None:
        self.app = app
        self.store = app.store
        self.worker = worker
        self.loop = EventLoop()
        self.resources: dict[Any, object] = dict(replacements or {})
        self.flows: list[Flow] = []
        self.has_sent = threading.Event()  # since other workers were last told
        self._idle: dict[type | None, list[HandlerConnection]] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with self._stack as opening:
            self._stack.callback(self.loop.close)
            ids = self.app.start()
            self.flows = [Flow(self.app, each, ids[each.name]) for each in self.app.subscriptions]
            Reshaper(self.store).work(_RESHAPE_AT_START)
            self.wake_newer_versions()
            for wanted in self.app.resources:
                self._provide(wanted, ())
            for flow in {flow.db_class: flow for flow in self.flows if flow.db_class}.values():
                self._stack.callback(self._disconnect, flow)
                self.complete(flow, self._check_connection(flow))
            self._stack = opening.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wake_newer_versions(self) -> None:
        """Ready what older code has set aside. In a rolling deploy it goes on doing so for a while."""
        known: dict[str, dict[int, int]] = {}
        for flow in self.flows:
            for name, declared in flow.subscription.inputs.types.items():
                if declared.version > 1:
                    known.setdefault(name, {})[flow.id] = declared.version
        wake_readable(self.store, known)

    def _provide(self, wanted: Any, needed_by: tuple[str, ...]) -> object:
        if wanted not in self.resources:
            resource = self.app.resources.get(wanted)
            if resource is None or resource.function.name in needed_by:
                raise DeclarationError(
                    f"{needed_by[-1]} needs a {getattr(wanted, '__name__', wanted)}, which only another "
                    "@bus.resource can provide, and not in a circle"
                )
            function = resource.function
            arguments = {
                name: self._provide(needed, (*needed_by, function.name))
                for name, needed in function.injected.items()
                if name not in function.optional or needed in self.app.resources
            }
            self.resources[wanted] = self._open(resource, arguments)
        return self.resources[wanted]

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

    def complete(self, flow: Flow, work: Coroutine[Any, Any, None]) -> None:
        """Run some of a flow's work to its end, in this thread or on the loop, as the flow needs."""
        if flow.runs_on_loop:
            self.loop.wait(work)
        else:
            run_now(work)

    def _disconnect(self, flow: Flow) -> None:
        self.complete(flow, self.close_connections(flow))

    async def _check_connection(self, flow: Flow) -> None:
        connection = await self.take_connection(flow)
        try:
            await self.store.check(connection.connection)
            await connection.rollback()
        finally:
            await self.driver_call(flow, connection.close())

    async def driver_call(self, flow: Flow, work: Awaitable[Result]) -> Result:
        """An async driver needs the loop, even where its batches run on threads, as on SQLite."""
        if flow.driver and flow.driver.is_async and not flow.runs_on_loop:
            return self.loop.wait(work)
        return await work

    async def take_connection(self, flow: Flow) -> HandlerConnection:
        assert flow.driver and flow.db_class
        try:
            return self._idle.setdefault(flow.db_class, []).pop()
        except IndexError:
            return await self.driver_call(flow, flow.driver.open(self.store.address, flow.db_class))

    def return_connection(self, flow: Flow, connection: HandlerConnection) -> None:
        self._idle[flow.db_class].append(connection)

    async def close_connections(self, flow: Flow, *in_use: HandlerConnection) -> None:
        idle, self._idle[flow.db_class] = self._idle.get(flow.db_class, []), []
        for connection in (*in_use, *idle):
            with suppress(Exception):
                await self.driver_call(flow, connection.close())
