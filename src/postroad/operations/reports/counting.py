"""Counts that stop at a limit, so that a report costs the same however large the backlog is."""

from typing import Any

from postroad.stores.sql import Session

UNFINISHED_LIMIT = 50_000  # counted from an index alone
STUCK_LIMIT = 15_000  # dead, waiting or open, which takes reading the rows
_LEAST = 200  # every count goes this far, even once the budget is spent


class Budget:
    """The rows that one report may read, shared among its counts."""

    def __init__(self, rows: int) -> None:
        self._left = rows

    @property
    def limit(self) -> int:
        return max(self._left, _LEAST)

    def spend(self, rows: int) -> bool:
        """Account for a query that read up to `limit` rows, and say whether it was cut short."""
        is_cut = rows >= self.limit
        self._left -= rows
        return is_cut

    def count(self, sql: Session, query: str, **parameters: Any) -> tuple[int, bool]:
        rows = sql(f"select count(*) from ({query} limit :limit) as counted", limit=self.limit, **parameters)
        return rows[0][0], self.spend(rows[0][0])
