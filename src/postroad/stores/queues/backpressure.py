"""The subscriptions that have a `max_pending`, their backlogs, and who sends to them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from postroad.core.messages import topics
from postroad.core.subscriptions.inputs import Route
from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)

Destination = tuple[str, str]  # a channel, and the kind of message


@dataclass
class Limit:
    subscription: int
    name: str
    max_pending: int
    newest: int  # the log's last number when this was read
    routes: list[Route] = field(default_factory=list)

    def takes(self, destinations: Collection[Destination]) -> bool:
        return any(
            (kind == "event" or role == "tap" or topic == channel) and topics.matches(topic, channel)
            for channel, kind in destinations
            for topic, role in self.routes
        )


class Backpressure:
    def __init__(self, database: Database) -> None:
        self._database = database

    def limits(self) -> dict[int, Limit]:
        """By subscription."""
        limits: dict[int, Limit] = {}
        with self._database.reading() as sql:
            for id, name, max_pending, topic, role, newest in sql(QUERIES.limited):
                limits.setdefault(id, Limit(id, name, max_pending, newest)).routes.append(Route(topic, role))
        return limits

    def count_pending(self, limit: Limit) -> int:
        """Counting stops soon after the limit."""
        with self._database.reading() as sql:
            return int(sql(QUERIES.pending, id=limit.subscription, limit=limit.max_pending)[0][0])

    def flows(self) -> set[tuple[int, int]]:
        """Pairs of a subscription, and one with a limit that it sends to."""
        with self._database.reading() as sql:
            return {(sender, recipient) for sender, recipient in sql(QUERIES.flows)}

    def add_flow(self, sender: int, recipient: int) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.add_flow, sender=sender, recipient=recipient)
