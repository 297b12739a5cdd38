"""Finds the transactions that began before a backlog job. They may hold messages that it cannot see."""

import logging
import time

from postroad.core.address import Dialect
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

_WARNING_INTERVAL = 10.0  # seconds


class OlderTransactions:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._awaited: dict[int, list[str]] = {}  # open transactions, by job
        self._next_warning = time.monotonic() + _WARNING_INTERVAL

    def are_open(self, sql: Session, job: int, verb: str) -> bool:
        """Whether any that was open at the first call for this job still is."""
        if self._dialect == "sqlite":  # It has one writer at a time, and the job was written.
            return False
        if job not in self._awaited:
            # In this order, since a send gives up its snapshot and keeps its lock.
            found = [*sql(QUERIES.with_snapshots), *sql(QUERIES.with_messages)]
            self._awaited[job] = [transaction for transaction, *_ in found]
        pids = [pid for _, pid in sql(QUERIES.still_open, transactions=self._awaited[job])]
        # PREPARE TRANSACTION gives a transaction another name, and takes its process away.
        pids += ["prepared" for _, pid in sql(QUERIES.with_messages) if pid is None]
        if not pids:
            del self._awaited[job]
        elif time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARNING_INTERVAL
            logging.getLogger("postroad").warning(
                "a %s waits for older transactions to end, as they may hold messages (PostgreSQL process %s)",
                verb,
                ", ".join(map(str, pids)),
            )
        return bool(pids)
