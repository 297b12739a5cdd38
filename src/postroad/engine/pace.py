"""Sizes batches by time, so that a fast handler shares commits and a slow one gets batches of one."""

import math
import time

BATCH_SECONDS, _LONGEST_BATCH = 0.04, 0.25
# A transaction on a server costs five more round trips, and its time is shared with those beside it.
TRANSACTION_SECONDS = 0.12
MAX_BATCH = 1000
# Past 64 writing subtransactions, PostgreSQL slows down every other session.
MAX_SAVEPOINTS = 60

_CLAIMING_EACH = 0.0001  # seconds, generously; the rest of a claim's time is the same for any size
_CALM_AFTER = 500  # messages without a failure
_SINGLE_FILE_FOR = 600.0  # seconds; each deadlock between two batches stalls both for a second


class Pace:
    def __init__(
        self, takes_lists: bool = False, timeout: float | None = None, budget: float = BATCH_SECONDS
    ) -> None:
        self._takes_lists = takes_lists
        self._longest_call = (timeout or math.inf) / 4
        self._shortest_call = 0.0  # since the last list of one
        self.budget = self._least_budget = budget
        self.size = 1
        self.seconds_each: float | None = None
        self._wary_for = 0
        self._single_file_until = 0.0

    @property
    def fears_deadlock(self) -> bool:
        return time.monotonic() < self._single_file_until

    @property
    def expects_failures(self) -> bool:
        return self._wary_for > 0

    def observe(self, claimed: int, runs: int, seconds: float) -> None:
        if runs:
            each = seconds / runs
            self.seconds_each = each if self.seconds_each is None else 0.6 * self.seconds_each + 0.4 * each
        if runs and self._takes_lists:
            self._shortest_call = seconds if runs == 1 else min(self._shortest_call, seconds)
        # A call that is slow however short its list would otherwise get lists of one for ever.
        budget = max(self.budget, min(2.5 * self._shortest_call, self._longest_call))
        fitting = int(budget / max(self.seconds_each or 0, 1e-9))
        self.size = max(1, min(max(self.size, claimed * 3), fitting, MAX_BATCH))
        self._wary_for -= runs

    def note_claim(self, claimed: int, seconds: float) -> None:
        """A far or busy server makes every batch dear. Small ones would then only make it busier."""
        worthwhile = min(max(self._least_budget, 10 * (seconds - claimed * _CLAIMING_EACH)), _LONGEST_BATCH)
        self.budget = 0.7 * self.budget + 0.3 * worthwhile

    def note_cut_short(self, claimed: int, runs: int) -> None:
        """A pattern woke a parked message, so the rest of its key was claimed only to go back in line."""
        if runs < claimed / 2:
            self.size = min(self.size, 2 * runs)

    def note_failure(self) -> None:
        self._wary_for = _CALM_AFTER

    def start_over(self) -> None:
        """After an error with no known culprit. Growing again from one finds it, as a bisection would."""
        self.size = 1
        self._single_file_until = time.monotonic() + _SINGLE_FILE_FOR
