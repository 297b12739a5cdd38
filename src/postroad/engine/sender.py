"""Gets messages into the store: by themselves, in a caller's transaction, or with a handler's commit."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from postroad.core.coroutines import run_now
from postroad.core.errors import StoreError
from postroad.core.outgoing import Outgoing, SendOptions, prepare
from postroad.core.turn import Turn, current_turn
from postroad.drivers import catalogue
from postroad.drivers.marks import leave_mark
from postroad.drivers.protocol import Connection
from postroad.engine import tracing
from postroad.engine.admission import Admission
from postroad.engine.application import Application
from postroad.stores.chunks import chunked
from postroad.stores.protocol import Accepted


class Sender:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._store = app.store
        self._is_on_sqlite = app.store.address.dialect == "sqlite"
        self._admission = Admission(app.store)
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
            # An async connection cannot be marked from here, so no savepoint of it can undo this send.
            can_mark = tx is not None and not catalogue.driver_for(type(tx)).is_async
            return (
                run_now(_sent_through(tx, turn, messages, options))
                if can_mark
                else _sent_with(turn, messages, options)
            )
        ids: list[str] = []
        outgoing = self._prepared(messages, options, ids.append)
        if tx is None:
            self.append(outgoing)
        elif catalogue.driver_for(type(tx)).is_async:
            raise StoreError(f"a {type(tx).__name__} must be awaited: use `await bus.asend(...)`")
        else:
            first, chunks = _peeked(outgoing)
            if not self._is_on_sqlite:
                self.register()
            with self._admitting(tx) as wait:
                self._admission.admit(first, wait)
            run_now(self._within(tx, chunks))
        return ids

    async def asend(self, messages: Iterable[object], tx: Any, options: SendOptions) -> list[str]:
        if turn := self._joinable_turn(tx):
            return (
                _sent_with(turn, messages, options)
                if tx is None
                else await _sent_through(tx, turn, messages, options)
            )
        ids: list[str] = []
        outgoing = self._prepared(messages, options, ids.append)
        if tx is None and not self._admission.any_limit:  # spares a second thread
            await asyncio.to_thread(self.append, outgoing)
            return ids
        first, chunks = _peeked(outgoing) if tx is not None else await asyncio.to_thread(_peeked, outgoing)
        if first and self._newest_subscription is None and (tx is None or not self._is_on_sqlite):
            await asyncio.to_thread(self.register)
        # On the loop, so that a send that is cancelled while it waits is never made.
        with self._admitting(tx) as wait:
            await self._admission.admit_async(first, wait)
        if tx is not None:
            await self._within(tx, chunks)  # a sync connection may belong to this thread
        elif first:
            self._admission.note(await asyncio.to_thread(self._store.append, chunks))
        return ids

    def append(self, outgoing: Iterable[Outgoing], *, wait: float | None = None) -> Accepted:
        """Store prepared messages in one transaction of the store's own.

        While a recipient is at its `max_pending`, this waits for `wait` seconds (unset, as long as the
        bus says), and then raises `Overloaded` with nothing stored.
        """
        first, chunks = _peeked(outgoing)  # so that a bad message is refused before the store is touched
        if not first:
            return Accepted()
        self.register()
        self._admission.admit(first, self._app.send_timeout if wait is None else wait)
        accepted = self._store.append(chunks)
        self._admission.note(accepted)
        return accepted

    @contextmanager
    def _admitting(self, tx: Any) -> Iterator[float]:
        """Gives the seconds that a send may wait for room."""
        if tx is None or not self._is_on_sqlite:
            yield self._app.send_timeout
            return
        # The caller may hold the only write lock, without which no worker can make room. Its
        # transaction may also be the one that creates the store, which nobody else can see yet.
        with suppress(StoreError):
            yield 0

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
        spans = tracing.spans()
        for message in messages:
            outgoing = prepare(message, self._app.name, options, cause)
            if spans:
                spans.create(outgoing)
            note_id(outgoing.id)
            yield outgoing

    async def _within(self, tx: Any, chunks: Iterable[list[Outgoing]]) -> None:
        async def enqueue(connection: Connection) -> None:
            self.register(connection)
            await self._store.check(connection)
            remaining = iter(chunks)
            first = list(itertools.islice(remaining, 2))
            async with self._store.as_one(connection) if len(first) > 1 else nullcontext():
                for chunk in itertools.chain(first, remaining):
                    accepted = await self._store.enqueue(connection, chunk, self._newest_subscription or 0)
                    self._admission.note(accepted)

        await catalogue.on_connection(tx, enqueue)


def _sent_with(turn: Turn, messages: Iterable[object], options: SendOptions) -> list[str]:
    """All or none, even if the handler catches the error."""
    earlier = len(turn.outgoing)
    try:
        return [turn.send(message, options).id for message in messages]
    except BaseException:
        del turn.outgoing[earlier:]
        raise


async def _sent_through(db: Any, turn: Turn, messages: Iterable[object], options: SendOptions) -> list[str]:
    """They wait for the commit like the handler's other sends, to keep their order among those."""
    earlier = len(turn.outgoing)
    ids = _sent_with(turn, messages, options)
    number = len(turn.marked)
    turn.marked += (turn.outgoing[earlier:],)
    await catalogue.on_connection(db, lambda connection: leave_mark(connection, number))
    return ids


def _peeked(outgoing: Iterable[Outgoing]) -> tuple[list[Outgoing], Iterator[list[Outgoing]]]:
    """The first chunk, by which a send is admitted as a whole, and all the chunks."""
    chunks = chunked(outgoing)
    first = next(chunks, [])
    return first, itertools.chain([first] if first else [], chunks)
