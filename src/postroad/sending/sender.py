"""Gets messages into the store: by themselves, in a caller's transaction, or with a handler's commit."""

import itertools
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import suppress
from typing import Any

from postroad.core.coroutines import AWAITING, BLOCKING, IOMode, run_now
from postroad.core.errors import PostroadError, StoreError
from postroad.core.messages.chunks import chunked
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.name_conflicts import check_sent
from postroad.core.messages.outgoing import Outgoing, SendOptions, prepare
from postroad.core.runs.unit_of_work import UnitOfWork, current_work, sending_refusal, sends_at_once
from postroad.drivers import registry
from postroad.drivers.protocol import Connection
from postroad.drivers.savepoint_markers import add_marker
from postroad.sending.backpressure import Admission
from postroad.sending.service import Service
from postroad.stores.protocol import Accepted
from postroad.telemetry import tracing

Chunks = Iterator[list[Outgoing]]


class Sender:
    def __init__(self, service: Service) -> None:
        self.service = service
        self._store = service.store
        self._admission = Admission(service.store, service.polling)
        self._newest_subscription: int | None = None

    def register(self, tx: Connection | None = None) -> None:
        """Migrate and register, unless that has been done. Several threads may call this at once."""
        if (
            self._newest_subscription is None
            and (ids := self.service.register(runs_handlers=False, tx=tx)) is not None
        ):
            self._newest_subscription = max(ids.values(), default=0)

    def send(self, messages: Iterable[object], tx: Any, options: SendOptions) -> list[str]:
        return run_now(self._send(messages, tx, options, BLOCKING))

    def asend(
        self, messages: Iterable[object], tx: Any, options: SendOptions
    ) -> Coroutine[Any, Any, list[str]]:
        return self._send(messages, tx, options, AWAITING)

    def append(self, outgoing: Iterable[Outgoing], *, wait: float | None = None) -> Accepted:
        """Store prepared messages in one transaction of the store's own.

        While a recipient is at its `max_pending`, this waits for `wait` seconds (unset, as long as the
        bus says), and then raises `Overloaded` with nothing stored.
        """
        outgoing = iter(outgoing)
        if self._admission.any_limit:
            outgoing = run_now(self._wait_for_room(outgoing, None, BLOCKING, wait))
        return self._commit(outgoing)

    def run_to_join(self, tx: Any) -> UnitOfWork | None:
        """The running handler whose commit a call with this `tx` is part of, if there is one."""
        if refusal := sending_refusal.get():
            raise refusal()
        if (work := current_work.get()) is None:
            return None
        if work.has_failed:
            raise PostroadError(
                "the handler that started this task or thread has failed, so it may send nothing"
            )
        is_joinable = work.open and work.scope.store == self._store.address and not sends_at_once.get()
        return work if is_joinable and (tx is None or _is_same(tx, work.scope.db)) else None

    async def _send(
        self, messages: Iterable[object], tx: Any, options: SendOptions, io_mode: IOMode
    ) -> list[str]:
        check_awaited(tx, io_mode, "asend")
        # Inside a handler, messages join its commit. Otherwise they go through `tx`, or commit now.
        cause = None
        if work := self.run_to_join(tx):
            return await _add_to_run(work, messages, options, tx)
        work = current_work.get()  # a task that a handler started inherits it, and may outlive it
        if work and work.scope.store == self._store.address:
            cause = work.delivery if (work.open or work.is_in_hooks) and not work.members else None
        ids: list[str] = []
        outgoing = self._prepare_each(messages, options, cause, work, ids)
        if self._admission.any_limit:
            outgoing = await self._wait_for_room(outgoing, tx, io_mode)
        if tx is not None:  # not on a thread, as a sync connection may belong to this one
            await registry.on_connection(
                tx, self._store.address, self._enqueue, *_split_first_chunk(outgoing)
            )
        elif io_mode is BLOCKING:  # spares the commonest send a coroutine
            self._commit(outgoing)
        else:
            await io_mode.call(self._commit, outgoing)
        return ids

    def _prepare_each(
        self,
        messages: Iterable[object],
        options: SendOptions,
        cause: Delivery | None,
        work: UnitOfWork | None,
        ids: list[str],
    ) -> Iterator[Outgoing]:
        spans, hooks = tracing.spans(), self.service.send_hooks
        for message in messages:
            outgoing = prepare(message, self.service.name, options, cause)
            if taken := self.service.taken_types.get(outgoing.type):
                check_sent(self.service.name, taken, message)
            if work:
                work.pass_on(outgoing)
            if hooks:
                hooks.add_defaults(outgoing)
            if spans:
                spans.create(outgoing)
            ids.append(outgoing.id)
            yield outgoing

    async def _wait_for_room(
        self, outgoing: Iterator[Outgoing], tx: Any, io_mode: IOMode, wait: float | None = None
    ) -> Iterator[Outgoing]:
        """Return the same messages once the first chunk's recipients have room."""
        first = await (io_mode if tx is None else BLOCKING).call(next, chunked(outgoing), [])
        if first and tx is not None and self._store.has_one_writer:
            # The caller may hold the only write lock, without which no worker can make room. Its
            # transaction may also be the one that creates the store, which nobody else can see yet.
            with suppress(StoreError):
                await self._admission.admit(first, 0, io_mode)
        elif first:
            if self._newest_subscription is None:
                await io_mode.call(self.register)
            await self._admission.admit(first, self.service.send_timeout if wait is None else wait, io_mode)
        return itertools.chain(first, outgoing)

    def _commit(self, outgoing: Iterator[Outgoing]) -> Accepted:
        first, rest = _split_first_chunk(outgoing)
        if not first:
            return Accepted()
        self.register()
        accepted = self._store.append([first] if rest is None else itertools.chain([first], rest))
        self._admission.update(accepted)
        return accepted

    async def _enqueue(self, tx: Connection, first: list[Outgoing], rest: Chunks | None) -> None:
        if not first:
            return
        self.register(tx)
        await self._store.check(tx)
        newest = self._newest_subscription or 0
        if rest is None:
            self._admission.update(await self._store.enqueue(tx, first, newest))
        else:
            async with self._store.atomic(tx):
                for chunk in itertools.chain([first], rest):
                    self._admission.update(await self._store.enqueue(tx, chunk, newest))
        self._store.notify(is_committed=False)


def check_awaited(tx: Any, io_mode: IOMode, method: str) -> None:
    if tx is not None and io_mode is BLOCKING and registry.driver_for(type(tx)).is_async:
        raise StoreError(f"a {type(tx).__name__} must be awaited: use `await bus.{method}(...)`")


def _is_same(tx: Any, db: object) -> bool:
    """Django's `connection` is a proxy, which equals what it stands for."""
    return tx is db or (db is not None and registry.driver_for(type(tx)) is registry.DJANGO and tx == db)


async def _add_to_run(
    work: UnitOfWork, messages: Iterable[object], options: SendOptions, db: Any
) -> list[str]:
    """Add messages to a running handler's commit: all or none, even if the handler catches the error.

    Those sent with `tx=db` also wait for the commit, to keep their order among the rest. They leave a marker
    in the transaction, and are dropped if a rollback to a savepoint removes it.
    """
    earlier = len(work.outgoing)
    try:
        ids = [work.send(message, options).id for message in messages]
    except BaseException:
        del work.outgoing[earlier:]
        raise
    if db is not None:
        work.marked += (work.outgoing[earlier:],)
        await registry.on_connection(db, work.scope.store, add_marker, len(work.marked) - 1)
    return ids


def _split_first_chunk(outgoing: Iterator[Outgoing]) -> tuple[list[Outgoing], Chunks | None]:
    """The first chunk and any others. A bad message in the first is refused before the store is touched."""
    few = list(itertools.islice(outgoing, 2))
    if len(few) < 2:
        return few, None
    chunks = chunked(itertools.chain(few, outgoing))
    first, second = next(chunks), next(chunks, None)
    return first, itertools.chain([second], chunks) if second else None
