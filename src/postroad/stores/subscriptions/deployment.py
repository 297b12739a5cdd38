"""One version of a service's code during a rolling deploy."""

from collections.abc import Callable

from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Database, Queries
from postroad.stores.subscriptions.registration import Registration

QUERIES = Queries(__file__)


class Deployment:
    def __init__(self, database: Database, registration: Registration) -> None:
        self._database = database
        self._registration = registration
        with database.reading() as sql:
            # Topics that only other code takes. Only those found at the start count,
            # since a route that appears later belongs to newer code.
            self.extra_topics = registration.extra_topics(sql)
            self._began = sql(QUERIES.now)[0][0]

    def other_workers(self) -> set[int]:
        """The service's workers that are not known to declare the same routes."""
        with self._database.reading() as sql:
            return self._registration.other_code(sql)

    def add_workers(self, workers: set[int]) -> None:
        """Record that these run this version."""
        with self._database.writing() as sql:
            self._registration.set_code(sql, workers)

    def withdraw_events(self, subscription: int, is_unwanted: Callable[[str], bool]) -> None:
        """Drop a subscription's untried events of some channels, if they came since this version began."""
        with self._database.reading() as sql:
            arrived = sql(QUERIES.channels_since, id=subscription, since=self._began)
        channels = [channel for (channel,) in arrived if is_unwanted(channel)]
        with self._database.writing() as sql:
            withdrawn = sql(QUERIES.withdraw, id=subscription, since=self._began, channels=channels)
            sql(QUERIES.record_withdrawn, id=subscription, messages=[message for message, _ in withdrawn])
            record_changes(sql, subscription, withdrawn)
