"""Sizes claims by time, so that a fast handler gets many messages at once and a slow one gets one."""

import math
import time

from postroad.stores.protocol import MAX_BATCH

# How long a batch should take. Longer ones save little more, and keep their keys from other workers.
BATCH_SECONDS, _LONGEST_BATCH = 0.04, 0.25
TRANSACTION_SECONDS = 0.12  # with `db` on a server, where its time is shared with those beside it

_GROWTH = 3  # times, from one batch to the next, so that a slow handler is found out while they are small
_CLAIMING_EACH = 0.0001  # seconds, generously; the rest of a claim's time is the same for any size
_AFTER_DEADLOCK = 600.0  # seconds; each deadlock between two shared transactions stalls both for a second


class BatchSizer:
    def __init__(
        self, takes_lists: bool = False, timeout: float | None = None, budget: float = BATCH_SECONDS
    ) -> None:
        self._takes_lists = takes_lists
        self._longest_call = (timeout or math.inf) / 4
        self._shortest_call = 0.0  # since the last list of one
        self.budget = self._least_budget = budget
        self.size = 1
        self.seconds_each: float | None = None
        self._deadlocked_at = -math.inf

    @property
    def has_deadlocked(self) -> bool:
        """Whether it is too soon after a deadlock to run shared transactions side by side."""
        return time.monotonic() < self._deadlocked_at + _AFTER_DEADLOCK

    def observe(self, claimed: int, runs: int, seconds: float) -> None:
        if runs:
            each = seconds / runs
            self.seconds_each = each if self.seconds_each is None else 0.6 * self.seconds_each + 0.4 * each
        if runs and self._takes_lists:
            self._shortest_call = seconds if runs == 1 else min(self._shortest_call, seconds)
        # A call that is slow however short its list would otherwise get lists of one for ever.
        budget = max(self.budget, min(2.5 * self._shortest_call, self._longest_call))
        fitting = int(budget / max(self.seconds_each or 0, 1e-9))
        self.size = max(1, min(max(self.size, claimed * _GROWTH), fitting, MAX_BATCH))

    def note_claim(self, claimed: int, seconds: float) -> None:
        """A far or busy server makes every claim slow. Small batches would then only make it busier."""
        worthwhile = min(max(self._least_budget, 10 * (seconds - claimed * _CLAIMING_EACH)), _LONGEST_BATCH)
        self.budget = 0.7 * self.budget + 0.3 * worthwhile

    def note_cut_short(self, claimed: int, runs: int) -> None:
        """A pattern woke a parked message, so the rest of its key was claimed only to be given back."""
        if runs < claimed / 2:
            self.size = min(self.size, 2 * runs)

    def note_deadlock(self) -> None:
        self._deadlocked_at = time.monotonic()

    def start_over(self) -> None:
        """After messages have failed together. While failures are frequent, small batches waste less."""
        self.size = 1
