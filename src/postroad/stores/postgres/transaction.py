"""Handlers' transactions on PostgreSQL, and the statements that settle."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from postroad.core.errors import ClaimLost
from postroad.core.handlers.options import Isolation
from postroad.core.messages.chunks import chunked
from postroad.core.runs.settlement import Settlement
from postroad.drivers.errors import CommitRefused, sqlstate
from postroad.drivers.postgres import PostgresHandlerConnection, literal
from postroad.stores.postgres.database import CLAIM_LOST, Database
from postroad.stores.protocol import Transaction
from postroad.stores.sql import json_text, transition_parameters

# A commit evaluates this cursor, whose function raises. So only we can commit, after closing the cursor.
_GUARD = "declare postroad_guard cursor with hold for select postroad.refuse_commit()"
_UNGUARD = "close postroad_guard"
_REFUSALS = {
    "34000": "ended its transaction or ran CLOSE ALL",  # The guard's cursor no longer exists.
    "25P02": "went on after a database error",
}
_READ_ONLY = "25006"


class _Call(NamedTuple):
    function: str
    arguments: Sequence[str | int | None]
    contents: Sequence[int]  # the places of the arguments that hold bodies, state or errors

    def __str__(self) -> str:
        return f"select postroad.{self.function}({_constants(*self.arguments)})"

    def discreetly(self) -> list[str]:
        """The server logs a statement that fails. So the contents go ahead, in one that cannot fail."""
        arguments, settings = [_constants(each) for each in self.arguments], []
        for at in self.contents:
            if self.arguments[at] is not None:
                settings.append(f"set local postroad.argument_{at} = {arguments[at]}")
                arguments[at] = f"current_setting('postroad.argument_{at}')"
        return [*settings, f"select postroad.{self.function}({', '.join(arguments)})"]


class PostgresTransaction(Transaction):
    def __init__(
        self, db: PostgresHandlerConnection, database: Database, name: str, isolation: Isolation | None
    ) -> None:
        self._db = db
        self._database = database
        self._name = name
        # The name lets a takeover find the transaction, even behind a pooler.
        self._naming = f"set local application_name = {literal(name)}"
        self._guard = f"{self._naming}; {_GUARD}"
        if isolation:
            self._guard = f"set transaction isolation level {isolation}; {self._guard}"

    async def begin_run(self) -> None:
        if not self.is_open:
            self.is_open = True
            await self._db.begin(self._guard)

    async def commit(self, settlement: Settlement, begins_next: bool) -> None:
        chains = begins_next and self._db.can_chain and not self._db.is_dirty
        try:
            await self._db.commit(_UNGUARD, self._settling(settlement), self._guard if chains else None)
        except Exception as error:
            if sqlstate(error) == CLAIM_LOST:
                raise ClaimLost from None
            if action := _REFUSALS.get(sqlstate(error) or ""):
                raise CommitRefused(action) from None
            if sqlstate(error) == _READ_ONLY and await self._is_writable():
                raise CommitRefused("made its transaction read-only outside a savepoint") from None
            raise
        self.is_open = chains

    def _settling(self, settlement: Settlement) -> list[str]:
        """Values are written as SQL constants, because parameters would need an extra round trip."""
        has_more = settlement.transitions or settlement.has_effects or settlement.withdrawals
        is_usual = len(settlement.finished) == 1 and len(settlement.outgoing) < 2 and not has_more
        if is_usual and not settlement.is_sensitive:
            sent = json_text(settlement.outgoing[0]) if settlement.outgoing else None
            ids = (
                settlement.subscription,
                settlement.worker,
                *settlement.finished,
                *settlement.finished_claims,
            )
            return [f"call postroad.acknowledge({_constants(*ids, *_summary(settlement), sent)})"]
        calls = [_Call("withdraw", [json_text(each), "confirm"], ()) for each in settlement.withdrawals]
        calls += [_Call("enqueue", [messages_text(chunk)], [0]) for chunk in chunked(settlement.outgoing)]
        settle = _Call("settle", settle_arguments(settlement), [5, 6])
        # The reset cleared the transaction's name, which a takeover needs if the worker stops part-way.
        if settlement.is_sensitive:
            return [self._naming, *(script for each in (*calls, settle) for script in each.discreetly())]
        scripts = [f"{self._naming}; {each}" for each in calls]
        return [*scripts[:-1], "; ".join([*scripts[-1:], str(settle)])]

    async def _is_writable(self) -> bool:
        """Whether the server accepts writes. A standby does not."""
        await self.rollback()
        found = await self._db.connection.fetch("select current_setting(%s::text)", ["transaction_read_only"])
        return bool(found[0][0] == "off")

    async def rollback(self) -> None:
        self.is_open = False
        await self._db.rollback()

    async def discard(self, blocking: Callable[..., Awaitable[Any]]) -> None:
        self.is_open = False
        await self._db.close()
        await blocking(self.abort)  # the server may not notice, and would keep the handler's row locks

    def abort(self) -> None:
        self._database.terminate(self._name)


def messages_text(messages: Sequence[object]) -> str:
    """The argument of `postroad.enqueue`."""
    return json_text(messages[0] if len(messages) == 1 else messages)


def settle_arguments(settlement: Settlement) -> list[str | int | None]:
    """The arguments of `postroad.settle`."""
    effects = None
    if settlement.has_effects:
        cleared, writes = settlement.net_writes()
        effects = json_text(
            {
                "cleared": cleared,
                "writes": writes,
                "wakes": [wait.encode() for wait in settlement.wakes],
                "cancelled": settlement.cancelled,
                "abandoned": settlement.abandoned,
                "resolved": settlement.resolved,
                "guarded": settlement.guarded_keys,
                "outcomes": settlement.outcomes,
            }
        )
    return [
        settlement.subscription,
        settlement.worker,
        array_text(settlement.finished),
        array_text(settlement.finished_claims),
        array_text([transition.message for transition in settlement.transitions]),
        json_text(
            {
                transition.message: _without_nulls(transition_parameters(transition))
                for transition in settlement.transitions
            }
        ),
        effects,
        *_summary(settlement),
    ]


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _summary(settlement: Settlement) -> tuple[int | None, str, str | None, str]:
    handled_types = json_text(settlement.handled_types) if settlement.handled_types else None
    return settlement.oldest, json_text(settlement.keys), handled_types, json_text(settlement.statistics)


def _constants(*values: str | int | None) -> str:
    return ", ".join(
        [literal(each) if type(each) is str else "null" if each is None else str(each) for each in values]
    )


def array_text(numbers: Sequence[int]) -> str:
    """An array as text, which is far quicker to make than through a driver's adapters."""
    return f"{{{json_text(numbers)[1:-1]}}}"
