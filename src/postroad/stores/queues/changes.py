"""Records what a commit has done to a queue. Only a claim keeps a queue's order, and it acts on these."""

from collections.abc import Iterable

from postroad.stores.sql import Queries, Session, json_text

QUERIES = Queries(__file__)


def record_changes(sql: Session, subscription: int, changed: Iterable[tuple[int, str | None]]) -> None:
    """Name each message that was queued, delayed or removed, with the key that it has or had."""
    if subscription and (pairs := list(changed)):
        messages, keys = zip(*pairs, strict=True)
        sql(
            QUERIES.record, subscription=subscription, keys=json_text(set(keys)), messages=json_text(messages)
        )
