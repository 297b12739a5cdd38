"""Runs each target in a process of its own, one after the other."""

import argparse
import subprocess
import sys
from pathlib import Path

from fuzz.catalogue import TARGETS

parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; by default all")
parser.add_argument("--seconds", type=int, default=150, help="for each target")
parser.add_argument("--folder", type=Path, default=Path(".cache/fuzz"), help="for the corpus and findings")
options = parser.parse_args()
if unknown := set(options.targets) - TARGETS.keys():
    parser.error(f"there is no target {min(unknown)}")

failed = []
for name in options.targets or TARGETS:
    folder = options.folder / name
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "fuzz.engine", name, folder, f"-max_total_time={options.seconds}"]
    with open(folder / "log", "w") as log:
        status = subprocess.run(command, stdout=log, stderr=log).returncode
    outcome = f"FAILED, see {log.name}" if status else "no finding"
    print(f"{name}: {outcome}", flush=True)
    if status:
        failed.append(name)
sys.exit(bool(failed))
