"""A batch whose handler takes `db`: the handlers' writes and the settling are one transaction."""

from contextlib import suppress

from postroad.core.delivery import Delivery, Outcome
from postroad.core.errors import ClaimLost, StoreError, StoreUnavailable
from postroad.core.settlement import Settlement
from postroad.core.signals import HandlerTimeout
from postroad.core.turn import Turn, current_turn
from postroad.drivers.marks import take_marks
from postroad.drivers.protocol import Awaited, HandlerConnection, sqlstate
from postroad.engine import outcomes
from postroad.engine.batch import Batch
from postroad.engine.ledger import Ledger
from postroad.engine.logs import log, report_settled
from postroad.engine.pace import MAX_SAVEPOINTS

_ALREADY_ABORTED = "25P02"  # an earlier handler swallowed an error


class _Unisolated(Exception):
    """A handler failed with no savepoint to go back to."""

    def __init__(self, delivery: Delivery, outcome: Outcome) -> None:
        self.delivery = delivery
        self.outcome = outcome


class _Spoiled(Exception):
    """The transaction is lost, and not through any one message that is known."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class TransactionalBatch(Batch):
    """On PostgreSQL a savepoint costs a round trip, so they are used only while failures are frequent.

    Without them a failure rolls back the batch, and the messages before it run again.
    """

    _db: HandlerConnection
    _is_using_db = False

    def awaited(self) -> Awaited | None:
        return self._db.awaited() if self._is_using_db else None

    async def run(self) -> None:
        runtime, flow = self.runtime, self.flow
        try:
            self._db = await runtime.take_connection(flow)
        except Exception as error:
            raise StoreUnavailable(runtime.store.address.scrub(outcomes.describe(error))) from None
        self._has_begun, self._is_using_db = False, True
        try:
            settled = await self._commit()
        except BaseException as error:
            self._is_using_db = False
            await self._recover(error.error if isinstance(error, _Spoiled) else error)
        else:
            self._is_using_db = False
            hooks = self._db.after_commit()
            runtime.return_connection(flow, self._db)
            report_settled(self, settled)
            for hook in hooks:
                try:
                    hook()
                except Exception:
                    log.exception("%s: a function to call on commit failed", flow.subscription.name)

    async def _commit(self) -> Settlement:
        flow = self.flow
        self._uses_savepoints = (
            flow.is_on_sqlite or flow.pace.expects_failures or flow.subscription.inputs.is_batch
        )
        failure: _Unisolated | None = None
        with self.runtime.store.turn_to_write():
            while True:
                try:
                    return await self._transact(failure)
                except _Unisolated as earlier:
                    failure = earlier
                    await self._db.rollback()
                except BaseException:
                    # Still within the turn to write. Should this fail, `_recover` drops the connection.
                    with suppress(Exception):
                        await self._db.rollback()
                    raise

    async def _transact(self, failure: _Unisolated | None) -> Settlement:
        store, db = self.runtime.store, self._db
        end = len(self.deliveries) if failure is None else self.deliveries.index(failure.delivery)
        self._begin(self.deliveries[:end])
        self._savepoints = 0
        await db.begin()
        await store.guard(db.connection, self.runtime.worker, self.claim)
        if self.flow.blocks_loop:
            # The lock's holder may be another handler that needs the loop in order to go on.
            await db.connection.fetch("set local lock_timeout = '250ms'")
        self._has_begun = True
        if self._uses_savepoints:
            await db.savepoint()
        await self._work()
        if failure is not None:
            is_next = not self._ledger.is_stopped(failure.delivery.key)
            self._ledger.keep(
                failure.delivery, failure.outcome if is_next else outcomes.released(failure.delivery)
            )
            self._pending.extend(self.deliveries[end + 1 :])
            self._release_pending()
        if self.is_abandoned:
            raise ClaimLost
        settlement = self._ledger.take()
        await store.settle(db.connection, settlement)
        await db.commit()
        return settlement

    def _may_go_on(self) -> bool:
        return not self.is_stopping and (self.flow.is_on_sqlite or self._savepoints < MAX_SAVEPOINTS)

    async def _attempt(self, turn: Turn) -> BaseException | None:
        db = self._db
        if (lent := db.lend()) is not turn.scope.db:
            turn.scope.db = lent
            self._provided.update(dict.fromkeys(self.flow.db_annotations, lent))
        error = await super()._attempt(turn)
        try:
            if db.flushes:
                await self._take_back_within(turn, error is None)
            else:
                await db.take_back(error is None)  # with nothing to flush it never suspends
            if error is None and turn.marked:
                await self._drop_undone_sends(turn)
            if error is None and self._uses_savepoints:
                self._savepoints += 1
                await db.renew_savepoint()
        except Exception as late:
            error = error or late
        if error is not None:
            await self._undo(turn, error)
        return error

    async def _drop_undone_sends(self, turn: Turn) -> None:
        kept = await take_marks(self._db.connection)
        undone = {id(each) for number, sent in enumerate(turn.marked) if number not in kept for each in sent}
        turn.outgoing[:] = [each for each in turn.outgoing if id(each) not in undone]

    async def _take_back_within(self, turn: Turn, succeeded: bool) -> None:
        """So that what an ORM's listeners send at the last flush joins the commit too."""
        previous, turn.open = current_turn.set(turn), True
        try:
            await self.runtime.driver_call(self.flow, self._db.take_back(succeeded))
        finally:
            turn.open = False
            current_turn.reset(previous)

    async def _undo(self, turn: Turn, error: BaseException) -> None:
        if self._is_trouble(error) or (sqlstate(error) == _ALREADY_ABORTED and not self._uses_savepoints):
            raise _Spoiled(error)
        self.flow.pace.note_failure()
        if not self._uses_savepoints:
            raise _Unisolated(turn.delivery, self._outcome_of(turn.delivery, error, turn.recalled))
        try:
            await self._db.undo_to_savepoint()
        except Exception:
            raise _Spoiled(error) from None

    def _is_trouble(self, error: BaseException) -> bool:
        if isinstance(error, HandlerTimeout):
            return False
        return (
            self._db.is_broken or self.runtime.store.is_trouble(error) or isinstance(error, StoreUnavailable)
        )

    async def _recover(self, error: BaseException) -> None:
        runtime, is_trouble = self.runtime, self._is_trouble(error)
        self._in_hand = None
        # After any error the connection's state is unsure, and a new one costs little.
        await runtime.close_connections(self.flow, self._db)
        if isinstance(error, ClaimLost):
            raise error
        if is_trouble or not self._has_begun:
            # The server may not have noticed yet, and still hold the handler's row locks.
            with suppress(StoreError):
                await self._blocking(runtime.store.presence.expel, runtime.worker, self.claim)
        if not self._has_begun:
            raise StoreUnavailable(runtime.store.address.scrub(outcomes.describe(error)))
        self.submit(self._interrupted(error) if is_trouble else self.without_culprit(self.deliveries, error))

    def _interrupted(self, error: BaseException) -> Settlement:
        if len(self.deliveries) > 1 or (outcome := outcomes.interrupted(self.deliveries[0])) is None:
            return self.without_culprit(self.deliveries, error)
        ledger = Ledger(self.flow, self.runtime.worker)
        ledger.keep(self.deliveries[0], outcome)
        return ledger.take()

    def rescue(self) -> None:
        pass  # the others' writes are in the same transaction
