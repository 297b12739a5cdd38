"""`python -m benchmarks [JOB ...]`. Run it with nothing else on the machine."""

import argparse
import importlib
import pkgutil
import sys

from benchmarks import chart, jobs
from benchmarks.job import Job
from benchmarks.lab import Lab
from benchmarks.report import Results, table

JOBS: dict[str, Job] = {
    job.name: job
    for module in pkgutil.iter_modules(jobs.__path__)
    for job in importlib.import_module(f"benchmarks.jobs.{module.name}").JOBS
}


def measure(job: Job, lab: Lab, runs: int, only: str) -> Results:
    results: Results = {}
    for _ in range(runs):
        for label, measurement in job.measurements.items():
            if only.lower() in label.lower():
                found = measurement(lab)
                for ending, result in (found if isinstance(found, dict) else {"": found}).items():
                    results.setdefault(label + ending, []).append(result)
                    print(f"  {job.name}: {label}{ending}: {result.value:,.2f}", file=sys.stderr)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--runs", type=int, help="of each measurement; usually 3")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of messages")
    parser.add_argument("--only", default="", help="just the measurements with this in their label")
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"there is no job {min(unknown)}: choose from {', '.join(JOBS)}")
    chosen = [JOBS[name] for name in options.jobs] or [job for job in JOBS.values() if not job.on_request]
    with Lab(options.scale) as lab:
        for job in chosen:
            print(table(job, measure(job, lab, options.runs or job.runs or 3, options.only)), flush=True)
    chart.draw()


main()
