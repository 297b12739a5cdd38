from collections import Counter
from dataclasses import dataclass, field

FINDINGS = (
    "lost",
    "doubled",
    "reordered",
    "leaked",
    "extra runs",
    "starved",
    "missed ticks",
    "stuck",
    "wrong",
)

_EXAMPLES = 5


@dataclass
class Verdict:
    """`checked` counts what the checks had to work on, so that a clean verdict cannot be an empty one."""

    checked: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)
    examples: list[str] = field(default_factory=list)

    def find(self, finding: str, what: object) -> None:
        self.counts[finding] += 1
        if self.counts[finding] <= _EXAMPLES:
            self.examples.append(f"{finding}: {what}")
