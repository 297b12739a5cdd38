"""Results as Markdown tables."""

import statistics

from benchmarks import CHECKOUT
from benchmarks.job import Job, Result, Target

Results = dict[str, list[Result]]

PAGE = CHECKOUT / "docs" / "results.md"
_INTRODUCTION = """\
# Benchmark results

One run of `make bench` wrote this page. [Benchmarks](benchmarks.md) has the machine, the method and the
peers. A figure with a range is a median.
"""


def median(results: list[Result]) -> float:
    return statistics.median(result.value for result in results)


def figure(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


def table(job: Job, results: Results) -> str:
    has_commits = any(runs[0].commits is not None for runs in results.values())
    rows = [[job.title, job.unit, "range", *["commits per 1,000"] * has_commits]]
    rows.append(["---", *["---:"] * (len(rows[0]) - 1)])
    for label, runs in results.items():
        values = [run.value for run in runs]
        commits = [run.commits for run in runs if run.commits is not None]
        spread = f"{figure(min(values))} to {figure(max(values))}" if len(runs) > 1 else ""
        counted = figure(statistics.median(commits)) if commits else ""
        rows.append([label, figure(median(runs)), spread, *[counted] * has_commits])
    verdicts = [_verdict(target, results) for target in job.targets if _is_measured(target, results)]
    return "\n".join([f"## {job.name}\n", *(f"| {' | '.join(row)} |" for row in rows), "", *verdicts, ""])


def write_page(tables: list[str]) -> None:
    PAGE.write_text("\n".join([_INTRODUCTION, *tables]).replace("\n\n\n", "\n\n").rstrip() + "\n")


def _is_measured(target: Target, results: Results) -> bool:
    return target.first in results and (target.second is None or target.second in results)


def _verdict(target: Target, results: Results) -> str:
    value = median(results[target.first]) / (median(results[target.second]) if target.second else 1)
    subject = f"{target.first} / {target.second}" if target.second else target.first
    if target.at_least is not None:
        is_met, aim = value >= target.at_least, f"at least {figure(target.at_least)}"
    elif target.at_most is not None:
        is_met, aim = value <= target.at_most, f"at most {figure(target.at_most)}"
    else:
        return f"- {subject}: **{figure(value)}**"
    return f"- {subject}: **{figure(value)}** (target {aim}: {'met' if is_met else '**missed**'})"
