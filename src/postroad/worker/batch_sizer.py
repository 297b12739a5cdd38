"""Sizes claims by time, so that a fast handler gets many messages at once and a slow one gets one."""

import math
import time

from postroad.stores.protocol import MAX_BATCH

# How long a batch should take. Longer ones save little more, and keep their keys from other workers.
BATCH_SECONDS = 0.04
# The same with `db` on a server, where several batches run at once and so each takes longer.
TRANSACTION_SECONDS = 0.12
# However slow claims are. At this age the watchdog would give the rest of a batch back anyway.
_LONGEST_BATCH = 0.25
# A batch should take this many times the fixed cost of its claim, so that claiming stays a small share.
_CLAIM_MULTIPLE = 10
# An upper estimate of a claim's seconds for each message. The rest of its time is the fixed cost.
_CLAIM_SECONDS_EACH = 0.0001
# A list may take this many times the handler's shortest call, so that most of its time goes to messages.
_CALL_MULTIPLE = 2.5
# But no more than this share of the timeout, which leaves room for a slow moment.
_TIMEOUT_SHARE = 0.25
# The most that a batch grows in one step, so that a slow handler is noticed while batches are small.
_GROWTH = 3
# The weight of the newest measurement. One outlier then moves an average little, and five move it most.
_SMOOTHING = 0.35
# Each deadlock stalls two shared transactions for a second, so they run one at a time for long after it.
_SECONDS_AFTER_DEADLOCK = 600.0


class BatchSizer:
    def __init__(
        self, takes_lists: bool = False, timeout: float | None = None, budget: float = BATCH_SECONDS
    ) -> None:
        self._takes_lists = takes_lists
        self._longest_call = (timeout or math.inf) * _TIMEOUT_SHARE
        self._shortest_call = 0.0  # since the last list of one
        self.budget = self._least_budget = budget  # seconds for a batch
        self.size = 1
        self.seconds_each: float | None = None
        self._deadlocked_at = -math.inf

    @property
    def has_deadlocked(self) -> bool:
        """Whether it is too soon after a deadlock to run shared transactions side by side."""
        return time.monotonic() < self._deadlocked_at + _SECONDS_AFTER_DEADLOCK

    def observe(self, claimed: int, runs: int, seconds: float) -> None:
        """Set the next size, after `runs` of a batch's `claimed` messages took `seconds`."""
        if runs:
            each = seconds / runs
            self.seconds_each = each if self.seconds_each is None else _average(self.seconds_each, each)
        if runs and self._takes_lists:
            self._shortest_call = seconds if runs == 1 else min(self._shortest_call, seconds)
        # A call that is slow however short its list would otherwise get lists of one for ever.
        budget = max(self.budget, min(_CALL_MULTIPLE * self._shortest_call, self._longest_call))
        fitting = int(budget / self.seconds_each) if self.seconds_each else MAX_BATCH
        self.size = max(1, min(max(self.size, claimed * _GROWTH), fitting, MAX_BATCH))

    def observe_claim(self, claimed: int, seconds: float) -> None:
        """A distant or busy server makes every claim slow, and small batches would make it busier."""
        fixed_cost = seconds - claimed * _CLAIM_SECONDS_EACH
        wanted = min(max(self._least_budget, _CLAIM_MULTIPLE * fixed_cost), _LONGEST_BATCH)
        self.budget = _average(self.budget, wanted)

    def observe_cut_short(self, claimed: int, runs: int) -> None:
        """A pattern woke a parked message, so the rest of its key was claimed only to be given back."""
        if runs < claimed / 2:
            self.size = min(self.size, 2 * runs)

    def observe_deadlock(self) -> None:
        self._deadlocked_at = time.monotonic()

    def start_over(self) -> None:
        """After messages have failed together. While failures are frequent, small batches waste less."""
        self.size = 1


def _average(old: float, newest: float) -> float:
    return old + _SMOOTHING * (newest - old)
