"""Transaction control on PostgreSQL, which is the same for every driver.

One request to the server acknowledges, commits, resets the session and begins the next transaction.
That saves round trips. It also works behind PgBouncer, which may hand the session to another client as
soon as a request leaves no transaction open.
"""

from collections.abc import Sequence
from functools import cache

from postroad.drivers.protocol import HandlerConnection

# This is DISCARD ALL, except that plans and the driver's prepared statements stay. A rollback would
# undo these statements, so they go inside the transaction that commits.
_RESET_SETTINGS = "set session authorization default; reset role; reset all"
RESET = f"close all; {_RESET_SETTINGS}; unlisten *; discard temp; discard sequences"
# This is separate, because a session-level advisory lock must last until the commit and survives a rollback.
UNLOCK = "call postroad.release_session_locks()"

# A connection to a standby is never kept, because after a failover it would stay there. We ask the server
# itself, since a pooler may repeat to libpq what the server said before its promotion.
DESCRIBE_SERVER = "select pg_backend_pid(), pg_is_in_recovery()"
IS_STANDBY = (
    "it is a standby. If that is not due to a failover, name the primary, or list both hosts in the URL"
)


@cache
def numbered(sql: str) -> str:
    """Rewrite `%s` parameters as `$1`, `$2` and so on."""
    return sql % tuple(f"${number + 1}" for number in range(sql.count("%s")))


def literal(text: str) -> str:
    """Text as an SQL constant, which means the same under any `standard_conforming_strings`."""
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return f"E'{escaped}'"


class PostgresHandlerConnection(HandlerConnection):
    """The store supplies the SQL: `guard` makes any commit fail, `unguard` removes the guard again."""

    can_chain = True  # whether a commit can also begin the next transaction
    is_pooled = False  # behind PgBouncer or its like
    _begin = ""  # A DB-API driver sends BEGIN by itself, before the first statement.

    async def execute(self, script: str) -> None:
        """Send statements without parameters, in one request."""
        raise NotImplementedError

    async def begin(self, guard: str) -> None:
        # A pooler's session may come with whatever its last client has set.
        reset = f"{_RESET_SETTINGS}; {self._session_defaults()}; " if self.is_pooled else ""
        await self.execute(f"{self._begin}{reset}{guard}")

    async def commit(self, unguard: str, settle: Sequence[str], guard: str | None) -> None:
        """With a `guard`, the next transaction begins. Each of `settle` is a separate request."""
        # Deferred constraints and triggers come first, while the handler's role and settings hold.
        scripts = [f"set constraints all immediate; {unguard}; {self._reset()}; {settle[0]}", *settle[1:]]
        scripts[-1] = f"{scripts[-1]}; {self._ending(guard)}"
        for script in scripts:
            await self.execute(script)

    async def shorten_lock_timeout(self) -> None:
        await self.connection.fetch("set local lock_timeout = '250ms'")

    def _reset(self) -> str:
        if not self.is_pooled:
            return RESET
        # A pooler's session has other defaults than ours, and closing our connection does not end it.
        return f"{RESET}; {self._session_defaults()}{self._deallocate()}"

    def _session_defaults(self) -> str:
        return "set client_encoding = 'utf8'"

    def _ending(self, guard: str | None) -> str:
        return f"commit; begin; {guard}; {UNLOCK}" if guard else f"commit; {UNLOCK}"

    def _deallocate(self) -> str:
        return "; deallocate all" if self.is_dirty else ""

    async def rollback(self) -> None:
        await self.execute(f"rollback; discard sequences; {UNLOCK}{self._deallocate()}")
