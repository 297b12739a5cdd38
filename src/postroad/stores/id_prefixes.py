"""Looks for messages in the log by the start of their ids."""

from collections.abc import Sequence

from postroad.stores.protocol import Store
from postroad.stores.sql import Queries, json_text

QUERIES = Queries(__file__)


def known_prefixes(store: Store, channel: str, prefixes: Sequence[str]) -> set[str]:
    """Those of the prefixes with which the id of a stored message begins."""
    with store.reading() as sql:
        query = getattr(QUERIES, store.address.dialect)
        return {prefix for (prefix,) in sql(query, channel=channel, prefixes=json_text(prefixes))}
