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


def _figures(result: Result) -> list[int]:
    verdict = result.verdict
    found = [verdict.counts[finding] for finding in FINDINGS]
    return [verdict.accepted, verdict.in_doubt, result.crossed, result.faults.total(), *found]


def summary(results: Sequence[Result]) -> Iterator[str]:
    findings = [finding.capitalize() for finding in FINDINGS]
    if trials := [each for each in results if not each.plan.plant and not each.error]:
        totals = ["Accepted", "In doubt", "Through broker", "Faults", *findings]
        yield _table(
            ["Set-up", *totals, "During faults", "Time"],
            *([t.plan.name, *_figures(t), f"{t.during_faults:.0%}", f"{t.seconds:.0f} s"] for t in trials),
            ["all", *map(sum, zip(*map(_figures, trials), strict=True)), "", ""],
        )
        kinds = sum((each.faults for each in trials), Counter())
        yield f"Faults: {', '.join(f'{name} {count}' for name, count in kinds.most_common()) or 'none'}."
        yield f"The full disk was {trials[0].full_disk}."
    if planted := [each for each in results if each.plan.plant and not each.error]:
        yield _table(
            ["Broken on purpose", "Must show as", *findings, "Caught"],
            *(
                [
                    p.plan.plant,
                    PLANTS[p.plan.plant].finding,
                    *_figures(p)[4:],
                    "yes" if p.has_passed else "NO",
                ]
                for p in planted
            ),
        )
    for each in results:
        if not each.has_passed:
            yield "\n  ".join(
                [f"{each.plan.name} FAILED", *filter(None, [each.error]), *each.verdict.examples]
            )
