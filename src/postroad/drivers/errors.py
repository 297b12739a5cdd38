"""The errors of a handler's `db`, and how to classify PostgreSQL's under any driver."""

from contextlib import suppress

from postroad.core.address import Address
from postroad.core.errors import PostroadError


class CommitRefused(PostroadError):
    def __init__(self, action: str = "ended its transaction") -> None:
        super().__init__(
            f"the handler {action}, but `db` commits together with the acknowledgement or not at all. "
            "Raise to undo everything, or use a savepoint (a nested transaction) to undo a part"
        )


class IsolationRefused(PostroadError):
    def __init__(self) -> None:
        super().__init__(
            "`db` is already in its transaction, so the handler cannot change the isolation level: declare "
            'it, as in @bus.handler(isolation="serializable")'
        )


def sqlstate(error: BaseException | None) -> str | None:
    """PostgreSQL's code for an error, even if other libraries have wrapped the error."""
    for _ in range(10):
        if error is None:
            break
        with suppress(Exception):  # A handler's own exception class may have a `__getattr__` that raises.
            if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
                return str(code)
        error = error.__cause__
    return None


def is_connection_failure(error: BaseException, address: Address) -> bool:
    """With no answer from the server there is no code. asyncpg then raises `OSError`, as sockets do."""
    if address.dialect == "sqlite":
        return False
    names = {each.__name__ for each in type(error).__mro__}
    return isinstance(error, OSError) or "OperationalError" in names  # the name that the DB-API prescribes


def is_conflict(error: BaseException) -> bool:
    """A serialization failure, deadlock or lock timeout. The connection is still usable afterwards."""
    return sqlstate(error) in ("40001", "40P01", "55P03")


def is_too_late_for_isolation(error: BaseException) -> bool:
    return sqlstate(error) == "25001" and "ISOLATION LEVEL" in str(error)
