"""What each service reads from each broker, and the backlog that was last measured there."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from postroad.core.messages.types import Kind
from postroad.stores.sql import Database, Queries, Session, json_text

QUERIES = Queries(__file__)

SMALL_BACKLOG = 100  # messages. A busy service that keeps up still has this many on their way.


class StoredInterest(msgspec.Struct):
    channel: str
    kind: Kind
    place: list[Any]  # its class's name and its fields, or nothing


class Reading(msgspec.Struct):
    consumer: str
    interests: list[StoredInterest]
    keeps_history: bool


class StoredBroker(msgspec.Struct):
    bus: str
    name: str
    reading: Reading
    backlogs: dict[str, int]
    measured_at: float | None
    behind_since: float | None  # since when the backlog has not been small


class Brokers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record_reading(self, bus: str, name: str, reading: Reading) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.record_reading, bus=bus, name=name, reading=json_text(reading))
            for each in reading.interests:
                sql(QUERIES.add_interest, bus=bus, name=name, channel=each.channel, interest=json_text(each))

    def record_backlogs(self, bus: str, name: str, backlogs: Mapping[str, int]) -> None:
        is_behind = sum(backlogs.values()) > SMALL_BACKLOG
        with self._database.writing() as sql:
            sql(
                QUERIES.record_backlogs, bus=bus, name=name, backlogs=json_text(backlogs), is_behind=is_behind
            )

    def without_subscription(self, bus: str, name: str) -> list[StoredInterest]:
        """The interests that were declared, and that no subscription of the bus has now."""
        with self._database.reading() as sql:
            rows = sql(QUERIES.without_subscription, bus=bus, name=name)
        return [msgspec.json.decode(text, type=StoredInterest) for (text,) in rows]

    def replaced(self, bus: str, name: str, worker: int, reading: Reading) -> list[StoredInterest]:
        """What older code declared for the channels of this worker's `reading`, as with another place."""
        with self._database.reading() as sql:
            rows = sql(
                QUERIES.replaced,
                bus=bus,
                name=name,
                worker=worker,
                reading=json_text(reading),
                channels=[each.channel for each in reading.interests],
                interests=list(map(json_text, reading.interests)),
            )
        return [msgspec.json.decode(text, type=StoredInterest) for (text,) in rows]

    def forget_interests(self, bus: str, name: str, interests: Sequence[StoredInterest]) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.forget_interests, bus=bus, name=name, interests=list(map(json_text, interests)))


def read_brokers(sql: Session) -> list[StoredBroker]:
    return [
        StoredBroker(
            bus, name, msgspec.json.decode(reading, type=Reading), msgspec.json.decode(backlogs), *times
        )
        for bus, name, reading, backlogs, *times in sql(QUERIES.all)
    ]
