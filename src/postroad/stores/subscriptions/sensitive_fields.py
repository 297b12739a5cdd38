"""Tells the store which fields are sensitive, so that operators' tools mask them without the code."""

from collections.abc import Callable, Sequence

from postroad.core.messages.types import forget_sensitive_names, sensitive_fields, sensitive_names
from postroad.core.subscriptions.subscription import Subscription
from postroad.stores.queues.sensitive_fields import recorded_fields
from postroad.stores.sql import Session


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
    if missing := declared - {
        (type, field) for type, field in sql("select type, field from postroad.sensitive")
    }:
        lock()
        for type, field in sorted(missing):
            sql(
                "insert into postroad.sensitive values (:type, :field) on conflict do nothing",
                type=type,
                field=field,
            )
    recorded = recorded_fields(sql)
    for each in subscriptions:
        each.learn_sensitivity(recorded)
