"""Finds the reply to an outside request in the log."""

from postroad.core.envelope import Envelope
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


def latest_reply(store: Store, channel: str, token: str) -> Envelope | None:
    """The latest, because an operator's retry may have followed a fault with a reply."""
    with store.reading() as sql:
        rows = sql(QUERIES.latest, after=f"{token}:", before=f"{token};", channel=channel)
    for id, type, source, version, body, content_type in rows:
        return Envelope(
            id=id,
            channel=channel,
            type=type,
            source=source,
            version=version,
            body=body,
            content_type=content_type,
        )
    return None
