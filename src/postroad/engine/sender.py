"""Gets messages into the store: by themselves, in a caller's transaction, or with a handler's commit."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from postroad.core.coroutines import run_now
from postroad.core.errors import StoreError
from postroad.core.outgoing import Outgoing, SendOptions, prepare
from postroad.core.turn import Turn, current_turn
from postroad.drivers import catalogue
from postroad.drivers.protocol import Connection
from postroad.engine.application import Application
from postroad.stores.chunks import chunked
from postroad.stores.protocol import Accepted


class Sender:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._store = app.store
        self._newest_subscription: int | None = None

    def register(self, tx: Connection | None = None) -> None:
        """What first use does. It is safe for several threads to do it at once."""
        if (
            self._newest_subscription is None
            and (ids := self._app.register(in_charge=False, tx=tx)) is not None
        ):
            self._newest_subscription = max(ids.values(), default=0)

    def send(self, messages: Iterable[object], tx: Any, options: SendOptions) -> list[str]:
        if turn := self._joinable_turn(tx):
            return [turn.send(message, options).id for message in messages]
        ids: list[str] = []
        outgoing = self._prepared(messages, options, ids.append)
        if tx is None:
            self.append(outgoing)
        elif catalogue.driver_for(type(tx)).is_async:
            raise StoreError(f"a {type(tx).__name__} must be awaited: use `await bus.asend(...)`")
        else:
            run_now(self._within(tx, outgoing))
        return ids

    async def asend(self, messages: Iterable[object], tx: Any, options: SendOptions) -> list[str]:
        if self._joinable_turn(tx) or (tx is not None and not catalogue.driver_for(type(tx)).is_async):
            return self.send(messages, tx, options)  # a sync connection may belong to this thread
        if tx is None:
            return await asyncio.to_thread(self.send, messages, tx, options)
        if self._newest_subscription is None and self._store.address.dialect != "sqlite":
            await asyncio.to_thread(self.register)
        ids: list[str] = []
        await self._within(tx, self._prepared(messages, options, ids.append))
        return ids

    def append(self, outgoing: Iterable[Outgoing], *, wait: float | None = None) -> Accepted:
        """Store prepared messages in one transaction of the store's own.

        While a recipient is at its `max_pending`, this waits for `wait` seconds (unset, as long as the
        bus says), and then raises `Overloaded` with nothing stored.
        """
        chunks = chunked(outgoing)
        first = next(chunks, None)  # so that a bad message is refused before the store is touched
        if first is None:
            return Accepted()
        self.register()
        return self._store.append(itertools.chain([first], chunks))

    def _running_turn(self) -> Turn | None:
        turn = current_turn.get()  # a task that a handler started inherits it, and may outlive it
        return turn if turn and turn.open and turn.scope.store == self._store.address else None

    def _joinable_turn(self, tx: Any) -> Turn | None:
        turn = self._running_turn()
        if turn is None or tx is None or tx is turn.scope.db:
            return turn
        is_django = turn.scope.db is not None and catalogue.driver_for(type(tx)) is catalogue.DJANGO
        return turn if is_django and tx == turn.scope.db else None

    def _prepared(
        self, messages: Iterable[object], options: SendOptions, note_id: Callable[[str], None]
    ) -> Iterator[Outgoing]:
        turn = self._running_turn()
        cause = turn.delivery if turn and not turn.members else None
        for message in messages:
            outgoing = prepare(message, self._app.name, options, cause)
            note_id(outgoing.id)
            yield outgoing

    async def _within(self, tx: Any, outgoing: Iterable[Outgoing]) -> None:
        async def enqueue(connection: Connection) -> None:
            self.register(connection)
            await self._store.check(connection)
            for chunk in chunked(outgoing):
                await self._store.enqueue(connection, chunk, self._newest_subscription or 0)

        await catalogue.on_connection(tx, enqueue)
