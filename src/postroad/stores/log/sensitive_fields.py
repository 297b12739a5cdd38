"""The store's record of which fields are sensitive, so that operators' tools mask them without the code."""

from collections.abc import Callable, Sequence

from postroad.core.messages.types import forget_sensitive_names, sensitive_fields, sensitive_names
from postroad.core.subscriptions.subscription import Subscription
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)


def register_sensitive_fields(
    sql: Session, lock: Callable[[], None], subscriptions: Sequence[Subscription]
) -> None:
    """None is ever taken off: old bodies stay in the log, and one service must not unmask another's."""
    forget_sensitive_names()
    declared = sensitive_fields() | {
        (f"state of {each.name}", field)
        for each in subscriptions
        if each.state_class
        for field in sensitive_names(each.state_class)
    }
    if missing := declared - set(map(tuple, sql(QUERIES.all))):
        lock()
        for type, field in sorted(missing):
            sql(QUERIES.add, type=type, field=field)
    recorded = recorded_fields(sql)
    for each in subscriptions:
        each.learn_sensitivity(recorded)


def recorded_fields(sql: Session) -> dict[str, set[str]]:
    """By type name, and also by the name of each channel that carries such a type."""
    fields: dict[str, set[str]] = {}
    for name, field in sql(QUERIES.by_type_and_channel):
        fields.setdefault(name, set()).add(field)
    return fields
