"""Limits on counting, so that a report costs the same however large the backlog is."""

UNFINISHED_LIMIT = 50_000  # for ready, running, held and scheduled messages, which an index alone can count
STUCK_LIMIT = 15_000  # for dead letters, waiting messages and open state, which are slower to count
_MIN_LIMIT = 200  # every count goes this far, even when the budget is spent


class Budget:
    """How many messages one report may still read. Its counts share the budget."""

    def __init__(self, size: int) -> None:
        self._left = size

    @property
    def limit(self) -> int:
        return max(self._left, _MIN_LIMIT)

    def spend(self, count: int) -> bool:
        """Account for a count that was made with `limit`, and return whether it stopped at that limit."""
        is_cut = count >= self.limit
        self._left -= count
        return is_cut
