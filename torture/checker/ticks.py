"""Checks that a schedule with `missed="all"` ran each of its ticks once, in order."""

from collections.abc import Sequence

from torture.checker.verdict import Verdict

TICK_SECONDS = 2


def verify(verdict: Verdict, ticks: Sequence[tuple[int, int]], since: float, until: float) -> None:
    """Each tick has its time, and the count that the schedule's cursor had reached."""
    verdict.checked["ticks"] += len(ticks)
    seen: set[int] = set()
    for number, (at, count) in enumerate(ticks, 1):
        if at in seen:
            verdict.find("doubled", f"the tick of {at}")
        elif number > 1 and at < ticks[number - 2][0]:
            verdict.find("reordered", f"the tick of {at}")
        elif count != number:
            verdict.find("wrong", f"tick {number} had the cursor {count}")
        seen.add(at)
    for at in range(int(since) + 1, int(until) + 1):
        if at % TICK_SECONDS == 0 and at not in seen:
            verdict.find("missed ticks", at)
