"""The store's clock, stopped."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from postroad.core.errors import StoreError
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries
from postroad.stores.sqlite.store import SqliteStore

QUERIES = Queries(__file__)


class Clock:
    """`stores` are the buses' ways into one database."""

    def __init__(self, stores: Sequence[Store]) -> None:
        self._stores = stores
        self.now = float(math.ceil(time.time()))  # whole, so that sums of durations are exact

    @contextmanager
    def stopped(self) -> Iterator[None]:
        store = self._stores[0]
        if store.address.dialect == "sqlite":
            for each in self._stores:
                assert isinstance(each, SqliteStore)
                each.clock = lambda: self.now
            yield
            return
        # The clock stands only while this transaction is open, so a killed test cannot leave it stopped.
        with store.writing() as holder:
            if not holder(QUERIES.take_clock)[0][0]:
                raise StoreError(f"another test is using {store.address}: give each its own database")
            with store.reading() as sql:
                [(running,)] = sql(QUERIES.definition)
            self.move_to(self.now)
            try:
                yield
            finally:
                with store.writing() as sql:
                    sql(running)

    def move_to(self, moment: float) -> None:
        self.now = moment
        if self._stores[0].address.dialect == "postgresql":
            with self._stores[0].writing() as sql:
                sql(QUERIES.stop_at.format(moment=repr(moment)))
