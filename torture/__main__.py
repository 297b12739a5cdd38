"""Runs the fault campaign. With no options: three million messages, 1,000 faults and the planted bugs."""

import argparse
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from torture import report, trial
from torture.plan import Plan
from torture.plants import PLANTS
from torture.trial import Result

# Each set-up's share of the messages, and of the faults and the time. A message costs most when it crosses a
# broker. The longest set-ups come first, so that the campaign does not end with one running alone.
SETUP_WEIGHTS = {
    "postgres": (33, 29),
    "sqlite": (40, 26),
    "rabbitmq": (9, 15),
    "kafka": (9, 15),
    "newest": (9, 15),
}
_FORK = multiprocessing.get_context("fork")
_stopped = _FORK.Event()


def plans(options: argparse.Namespace) -> list[Plan]:
    setups = list(dict.fromkeys(options.setups))
    all_messages, all_faults = (sum(SETUP_WEIGHTS[setup][column] for setup in setups) for column in (0, 1))
    return [
        Plan(
            setup,
            options.seed,
            -(-options.messages * SETUP_WEIGHTS[setup][0] // all_messages),
            -(-options.faults * SETUP_WEIGHTS[setup][1] // all_faults),
            options.seconds * SETUP_WEIGHTS[setup][1] / all_faults,
            binaries=options.newest if setup == "newest" else None,
        )
        for setup in setups
    ] + [Plan("postgres", options.seed, 600, 0, 2, plant) for plant in dict.fromkeys(options.plants)]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def run_unless_stopped(plan: Plan, folder: Path) -> Result:
    return Result(plan, error="it was told to stop") if _stopped.is_set() else trial.run(plan, folder)


def stop_trials(*_: object) -> None:
    _stopped.set()
    for child in multiprocessing.active_children():
        child.terminate()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torture", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=positive, default=3_050_000, help="in all; a few end in doubt")
    parser.add_argument("--faults", type=positive, default=1000, help="in all")
    parser.add_argument("--seconds", type=positive, default=4000, help="over which both are spread, in all")
    parser.add_argument("--setups", nargs="*", choices=list(SETUP_WEIGHTS), default=list(SETUP_WEIGHTS))
    parser.add_argument("--plants", nargs="*", choices=list(PLANTS), default=list(PLANTS))
    parser.add_argument("--newest", type=Path, help="the folder of the newest servers' programs")
    parser.add_argument("--keep", action="store_true", help="keep the logs even if the campaign passes")
    options = parser.parse_args()
    if not (planned := plans(options)):
        parser.error("there is nothing to run: name a set-up or a plant")
    if "newest" in options.setups and not options.newest:
        parser.error("the set-up `newest` needs --newest FOLDER, which `make torture` passes")

    folder = Path(tempfile.mkdtemp(prefix="postroad-torture-"))
    folder.chmod(0o711)  # PostgreSQL may run as another user
    print(f"Seed {options.seed}: {', '.join(plan.name for plan in planned)}. Logs: {folder}", flush=True)
    results: dict[Plan, Result] = {}
    # A trial needs about a core. With less, its workers miss heartbeats and timeouts that no fault explains.
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), _FORK, trial.ignore_signals) as pool:
        running = {pool.submit(run_unless_stopped, plan, folder): plan for plan in planned}
        for number in trial.ENDING_SIGNALS:
            signal.signal(number, stop_trials)
        for done in as_completed(running):
            plan, error = running[done], done.exception()
            results[plan] = Result(plan, error=f"{type(error).__name__}: {error}") if error else done.result()
            print(report.outcome(results[plan]), flush=True)

    print("", *report.summary([results[plan] for plan in planned]), sep="\n\n")
    has_passed = all(result.has_passed for result in results.values())
    if has_passed and not options.keep:
        shutil.rmtree(folder)
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
