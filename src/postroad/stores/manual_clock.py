"""Replaces a store's clock with one that moves only when it is told to."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast

from postroad.core.errors import StoreError
from postroad.stores.protocol import Store
from postroad.stores.sql import Queries
from postroad.stores.sqlite.store import SqliteStore

if TYPE_CHECKING:
    from postroad.stores.postgres.store import PostgresStore

QUERIES = Queries(__file__)


class ManualClock:
    """`stores` are one process's ways into the same database."""

    def __init__(self, stores: Sequence[Store], start: float | None = None) -> None:
        self._sqlite = [each.database for each in stores if isinstance(each, SqliteStore)]
        self._server = None if self._sqlite else cast("PostgresStore", stores[0]).database
        self.now = start or float(math.ceil(time.time()))  # whole, so that sums of durations are exact

    @contextmanager
    def installed(self) -> Iterator[None]:
        for database in self._sqlite:
            database.clock = lambda: self.now
        if (server := self._server) is None:
            yield
            return
        # The clock is manual only while this transaction is open, so a killed process cannot leave it so.
        with server.writing() as holder:
            if not holder(QUERIES.take_clock)[0][0]:
                raise StoreError(f"another test is using {server.address}: give each its own database")
            with server.reading() as sql:
                [(original,)] = sql(QUERIES.definition)
            self.move_to(self.now)
            try:
                yield
            finally:
                with server.writing() as sql:
                    sql(original)

    def move_to(self, moment: float) -> None:
        self.now = moment
        if self._server:
            with self._server.writing() as sql:
                sql(QUERIES.stop_at.format(moment=repr(moment)))
