"""`bus.cancel`: by itself, in a caller's transaction, or with a handler's commit."""

from typing import Any

from postroad.core import limits
from postroad.core.coroutines import IOMode, run_now
from postroad.core.errors import InvalidMessage
from postroad.core.messages.outgoing import ANY_SOURCE, CLEANUP, REPLY_TO, Outgoing
from postroad.core.messages.topics import PRIVATE, check_channel
from postroad.core.messages.types import message_type
from postroad.core.runs.settlement import Withdrawal
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.drivers import registry
from postroad.drivers.protocol import Connection
from postroad.sending.sender import Sender, check_awaited
from postroad.stores.faults import for_cancelled
from postroad.stores.protocol import SentMessage, Store

_SETTLING_PAUSE, _SETTLING_CHECKS = 0.002, 500


class Cancellation:
    """`source` is the bus that cancels. Its own message wins over another sender's with the same id."""

    def __init__(
        self,
        store: Store,
        source: str,
        id: str | None,
        correlation_id: str | None,
        channel: type | str | None,
    ) -> None:
        if (id is None) == (correlation_id is None) or (channel and id is None):
            raise InvalidMessage("say what to cancel: either a message's id, or correlation_id= alone")
        self._store, self._source = store, source
        self._id = None if id is None else limits.check_text("id", id)
        self._correlation_id = id is None and limits.check_text("correlation id", correlation_id or "")
        self._channel = (
            check_channel(channel) if isinstance(channel, str) else channel and message_type(channel).name
        )

    def commit(self) -> int:
        """Cancel in a transaction of the store's own."""
        with self._store.own_transaction() as tx:
            count = len(run_now(self._apply(tx)))
        self._store.notify()
        return count

    def preview(self) -> list[int]:
        """The numbers of the messages that `commit` would withdraw."""
        return self._preview_apart(None)[1]

    async def run(self, sender: Sender, tx: Any, io_mode: IOMode) -> int:
        check_awaited(tx, io_mode, "acancel")
        if work := sender.run_to_join(tx):
            return await self._in_run(work, tx, io_mode)
        if tx is None:
            await io_mode.call(sender.register)
            return int(await io_mode.call(self.commit))
        return len(await registry.on_connection(tx, self._store.address, self._in_transaction, sender))

    async def _in_transaction(self, tx: Connection, sender: Sender) -> list[int]:
        sender.register(tx)
        await self._store.check(tx)
        withdrawn = await self._apply(tx)
        self._store.notify(is_committed=False)
        return withdrawn

    async def _in_run(self, work: UnitOfWork, db: Any, io_mode: IOMode) -> int:
        """Without `db` there is no transaction yet, so the commit checks that the answer still holds."""
        unstored = work.scope.unstored
        unsent = [
            each for each in unstored.retain(self._matches) if not any(each is one for one in work.unsent)
        ]
        for _ in range(_SETTLING_CHECKS):
            if not unstored.is_settling:
                break
            await io_mode.sleep(_SETTLING_PAUSE)
        work.cancels_conversation |= bool(self._correlation_id)
        withdrawn = await self._withdraw_in_run(work, db, io_mode)
        own = list(filter(self._matches, work.outgoing))
        work.outgoing[:] = [each for each in work.outgoing if not self._matches(each)]
        work.unsent += tuple(unsent)
        awaited = filter(self._is_awaited, (*unsent, *own))
        work.outgoing += for_cancelled(awaited, is_cleanup=not self._id)
        # A replacement that is not stored yet and the message that it would replace are one to the caller.
        pending = {(each.id, each.channel) for each in (*unsent, *own) if not (each.replaces and withdrawn)}
        return len(withdrawn) + len(pending)

    def _matches(self, message: Outgoing) -> bool:
        if self._id:
            return message.id == self._id and self._channel in (None, message.channel, message.type)
        is_exempt = message.type == "postroad.timer" or f'"{CLEANUP}":' in (message.headers or "")
        return (message.correlation_id or message.id) == self._correlation_id and not is_exempt

    def _is_awaited(self, request: Outgoing) -> bool:
        """A pattern of a cancelled conversation needs no fault, as it is stopped too."""
        return bool(self._id) or f'"{REPLY_TO}":"{PRIVATE}' not in (request.headers or "")

    async def _withdraw_in_run(self, work: UnitOfWork, db: Any, io_mode: IOMode) -> set[int]:
        """Return the stored messages that this call withdraws, and no earlier one of the same commit."""
        scope, address = work.scope, self._store.address
        earlier = [*scope.unstored.withdrawals(), *work.withdrawals]
        taken = {number for each in earlier for number in each.numbers}
        if db is not None:
            scope.has_cancelled_in_db = True
            withdrawn = set(await registry.on_connection(db, address, self._apply, work))
            for each in earlier:
                each.expect_gone(withdrawn)
            return withdrawn - taken
        if scope.has_cancelled_in_db:  # Another connection would not see that, or would wait for its locks.
            check_awaited(scope.db, io_mode, "acancel")
            withdrawal, numbers = await registry.on_connection(scope.db, address, self._preview, work)
        else:
            withdrawal, numbers = await io_mode.call(self._preview_apart, work)
        withdrawn = set(numbers) - taken
        withdrawal.messages, withdrawal.previewed = ([*withdrawn], []) if self._id else ([], [*withdrawn])
        if withdrawal.correlation_id or withdrawn:
            work.withdrawals += (withdrawal,)
        return withdrawn

    def _preview_apart(self, work: UnitOfWork | None) -> tuple[Withdrawal, list[int]]:
        with self._store.own_transaction(writes=False) as tx:
            return run_now(self._preview(tx, work))

    async def _preview(self, tx: Connection, work: UnitOfWork | None) -> tuple[Withdrawal, list[int]]:
        withdrawal = await self._find(tx, work)
        return withdrawal, await self._store.withdraw(tx, withdrawal, is_preview=True)

    async def _apply(self, tx: Connection, work: UnitOfWork | None = None) -> list[int]:
        async with self._store.atomic(tx):
            return await self._store.withdraw(tx, await self._find(tx, work))

    async def _find(self, tx: Connection, work: UnitOfWork | None) -> Withdrawal:
        if not self._id:
            withdrawal = Withdrawal(correlation_id=self._correlation_id or None)
            if work:
                withdrawal.subscription = work.scope.subscription_id
                withdrawal.spared = [each.message for each in work.deliveries]
            return withdrawal
        found = [each for each in await self._store.with_id(tx, self._id) if not _is_conflict(each)]
        found = [each for each in found if self._channel in (None, each.channel, each.type)]
        if any(each.source == self._source for each in found):
            found = [each for each in found if self._source == each.source or _has_business_id(each)]
        if len(types := sorted({each.type for each in found})) > 1:
            raise InvalidMessage(
                f"a {types[0]} and a {types[1]} both have the id {self._id!r}: say which, by its channel"
            )
        if len(sources := sorted({each.source for each in found if not _has_business_id(each)})) > 1:
            raise InvalidMessage(
                f"{sources[0]} and {sources[1]} have both sent a message with the id {self._id!r}: "
                "cancel it through the bus that sent it"
            )
        return Withdrawal([each.number for each in found])


def _is_conflict(message: SentMessage) -> bool:
    """A conflict's scope is a space and a digest. It was never accepted, so it cannot be withdrawn."""
    return message.scope.startswith(" ") and message.scope.count(" ") == 1


def _has_business_id(message: SentMessage) -> bool:
    """A replacement's scope ends with a space and the scope that it would have had."""
    return message.scope.rpartition(" ")[2] == ANY_SOURCE
