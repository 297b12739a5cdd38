"""The summary, as Markdown tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from torture.checker import FINDINGS
from torture.plants import PLANTS
from torture.trial import Result


def _table(*rows: Sequence[object]) -> str:
    head, *body = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(head, *body, strict=True)]
    lines = [head, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


_CHECKED = ("accepted", "in doubt", "cancelled", "reruns", "floods", "ticks")


def _load(result: Result) -> list[int]:
    return [*(result.verdict.checked[each] for each in _CHECKED), result.crossed, result.faults.total()]


def _found(result: Result) -> list[int]:
    return [result.verdict.counts[finding] for finding in FINDINGS]


def _planted(result: Result) -> list[object]:
    finding = PLANTS[result.plan.plant].finding
    return [result.plan.plant, finding, result.verdict.counts[finding], "yes" if result.has_passed else "NO"]


def outcome(result: Result) -> str:
    """Printed as soon as a trial ends, since the summary may be most of an hour away."""
    if result.has_passed:
        return f"{result.plan.name}: passed"
    return "\n  ".join(
        [f"{result.plan.name}: FAILED", *filter(None, [result.error]), *result.verdict.examples]
    )


def summary(results: Sequence[Result]) -> Iterator[str]:
    findings = [finding.capitalize() for finding in FINDINGS]
    if trials := [each for each in results if not each.plan.plant and not each.error]:
        yield _table(
            ["Set-up", *map(str.capitalize, _CHECKED), "Through broker", "Faults", "During faults", "Time"],
            *([t.plan.name, *_load(t), f"{t.during_faults:.0%}", f"{t.seconds:.0f} s"] for t in trials),
            ["all", *map(sum, zip(*map(_load, trials), strict=True)), "", ""],
        )
        yield _table(["Found in", *findings], *([each.plan.name, *_found(each)] for each in trials))
        kinds = sum((each.faults for each in trials), Counter())
        yield f"Faults: {', '.join(f'{name} {count}' for name, count in kinds.most_common()) or 'none'}."
        yield f"The full disk was {trials[0].full_disk}."
    if planted := [each for each in results if each.plan.plant and not each.error]:
        yield _table(
            ["Broken on purpose", "Must show as", "Found", "Caught"],
            *map(_planted, planted),
        )
    if failed := [each.plan.name for each in results if not each.has_passed]:
        yield f"FAILED: {', '.join(failed)}. The findings are above."
