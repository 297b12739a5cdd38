"""The ordering key that each of a broker's record keys has last been given. It is kept as expiring state."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from postroad.stores.sql import Database, Queries, Session, json_text

QUERIES = Queries(__file__)

_EXTENSION = 86_400.0  # seconds


class Alias(NamedTuple):
    key: str
    while_unfinished: str | None = None  # a message's id, if the alias holds only until that is finished
    latest: str | None = None  # the id of the last message that got it


class KeyAliases:
    """Aliases are named by a place and a record key."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, names: Collection[tuple[str, str]]) -> dict[tuple[str, str], Alias]:
        with self._database.reading() as sql:
            rows = sql(QUERIES.read, keys=[key for _, key in names])
            found = {(place, key): msgspec.json.decode(value, type=Alias) for place, key, value in rows}
            awaited = [each.while_unfinished for each in found.values() if each.while_unfinished]
            unfinished = {id for (id,) in sql(QUERIES.unfinished, ids=awaited)} if awaited else set()
        return {
            name: each
            for name, each in found.items()
            if not each.while_unfinished or each.while_unfinished in unfinished
        }

    def write(self, aliases: Mapping[tuple[str, str], Alias], lifetime: float) -> None:
        # One order for all writers, so that two of them cannot deadlock.
        rows = [(key, place, json_text(alias)) for (place, key), alias in sorted(aliases.items())]
        if rows:
            with self._database.writing() as sql:
                sql(
                    QUERIES.for_dialect("write", self._database.dialect),
                    rows=json_text(rows),
                    lifetime=lifetime,
                )


def restore_needed(sql: Session, expired: Sequence[tuple[str, str, bytes]]) -> None:
    """Put back the aliases whose message is still unfinished, or a tombstone could overtake that message."""
    ids = [msgspec.json.decode(value, type=Alias).latest for _, _, value in expired]
    unfinished = {id for (id,) in sql(QUERIES.unfinished, ids=list(filter(None, ids)))} if ids else set()
    for id, (key, place, value) in zip(ids, expired, strict=True):
        if id in unfinished:
            sql(QUERIES.restore, key=key, place=place, value=value, lifetime=_EXTENSION)
