"""`python -m benchmarks [JOB ...]`. Run it with nothing else on the machine."""

import argparse
import importlib
import pkgutil
import sys

from servers import NotInstalled

from benchmarks import chart, jobs
from benchmarks.job import Job
from benchmarks.lab import Lab
from benchmarks.report import Results, table, write_page

JOBS: dict[str, Job] = {
    job.name: job
    for module in pkgutil.iter_modules(jobs.__path__)
    for job in importlib.import_module(f"benchmarks.jobs.{module.name}").JOBS
}


def measure(job: Job, lab: Lab, runs: int, only: str, missing: set[str]) -> Results:
    """A measurement that lacks a program is skipped, and the reason is added to `missing`."""
    labels = [label for label in job.measurements if only.lower() in label.lower()]
    results: Results = {}
    for label in ([only] if only in labels else labels) * runs:
        try:
            found = job.measurements[label](lab)
        except NotInstalled as error:
            print(f"  {job.name}: {label}: skipped, as {error}", file=sys.stderr)
            missing.add(str(error))
            continue
        for ending, result in (found if isinstance(found, dict) else {"": found}).items():
            results.setdefault(label + ending, []).append(result)
            print(f"  {job.name}: {label}{ending}: {result.value:,.2f}", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--runs", type=int, help="of each measurement; usually 3")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of messages")
    parser.add_argument(
        "--only", default="", help="just the measurement with this label, or else those with it in theirs"
    )
    parser.add_argument(
        "--profile",
        action="store_true",
        help="run once, and print where a message's time goes above each rate",
    )
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"there is no job {min(unknown)}: choose from {', '.join(JOBS)}")
    chosen = [JOBS[name] for name in options.jobs] or [job for job in JOBS.values() if not job.on_request]
    missing: set[str] = set()
    tables = []
    with Lab(options.scale, options.profile) as lab:
        for job in chosen:
            runs = options.runs or (1 if options.profile else job.runs or 3)
            tables.append(table(job, measure(job, lab, runs, options.only, missing)))
            print(tables[-1], flush=True)
    if missing:
        sys.exit("\n".join(["Some measurements were skipped.", *sorted(missing)]))
    if not (options.jobs or options.only or options.profile or options.scale != 1):
        write_page(tables)
        chart.draw()


main()
