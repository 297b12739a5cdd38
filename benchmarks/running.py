"""Runs Postroad as users do, and a peer as a script of its own."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.environments import python_with
from benchmarks.job import Result, expect
from benchmarks.lab import Database
from benchmarks.profiling import by_function, by_process
from postroad import Bus


def on(bus: Bus, database: Database) -> Bus:
    bus.use_store(database.url)
    return bus


@dataclass
class Run:
    process: subprocess.Popen[str]
    workers: list[int] = field(default_factory=list)
    seconds: float = 0.0  # from the first worker being ready to the stop
    peak_megabytes: float = 0.0  # of the largest worker, once it is stopping
    _began: float = 0.0

    def read_until(self, ending: str, shows_problems: bool = True) -> None:
        assert self.process.stderr
        for line in self.process.stderr:
            entry = json.loads(line) if line.startswith("{") else {"level": "error", "message": line}
            if entry["level"] != "info":
                if shows_problems:
                    print(entry["message"], file=sys.stderr)
                continue
            now = datetime.fromisoformat(entry["time"]).timestamp()
            if entry["message"].endswith("is ready"):
                self.workers.append(entry["worker"])
                self._began = self._began or now
            if entry["message"].endswith(ending):
                self.seconds = now - self._began
                return
        raise SystemExit("postroad run ended early")

    def record_memory(self) -> None:
        for pid in self.workers:
            with suppress(OSError):
                self.peak_megabytes = max(self.peak_megabytes, megabytes(pid, "VmHWM"))


def megabytes(pid: int, kind: str) -> float:
    found = re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


@contextmanager
def running(target: str, database: Database, *options: str, **variables: str) -> Iterator[Run]:
    command = [sys.executable, "-m", "postroad", "run", f"benchmarks.apps.{target}", "--json", *options]
    environment = database.environment(**variables)
    pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            run = Run(process)
            run.read_until("is ready")
            yield run
        finally:
            process.terminate()
            process.communicate()


def cpu_seconds(pid: int) -> float:
    return (
        sum(int(thread.read_text().split()[0]) for thread in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        / 1e9
    )


def run_until_idle(target: str, database: Database) -> None:
    """Handle what is in the store, to set up a measurement."""
    with running(target, database, "--until-idle") as run:
        run.read_until("stopping", shows_problems=False)


def handled(database: Database) -> int:
    return int(database.value("select coalesce(sum(handled), 0) from postroad.statistics"))


def drain(target: str, database: Database, messages: int, workers: int = 1, left: int = 0) -> Result:
    """The rate at which `postroad run` drains the store."""
    database.checkpoint()
    before = database.commits()
    with (
        by_function(database, messages),
        running(target, database, "--until-idle", f"--workers={workers}") as run,
        by_process(database, run.process.pid, messages),
    ):
        run.read_until("stopping")
    commits = database.commits() - before
    expect(database.value("select count(*) from postroad.delivery"), left, "unfinished messages")
    return Result(messages / run.seconds, 1000 * commits / messages)


def peer_command(module: str, *arguments: object) -> list[str]:
    python = python_with("Oban", "oban>=0.7", "asyncpg") if module == "oban_jobs" else sys.executable
    return [python, "-m", f"benchmarks.peers.{module}", *map(str, arguments)]


def peer(module: str, database: Database, *arguments: object, **variables: str) -> list[float]:
    """The numbers that a peer's script prints."""
    command = peer_command(module, *arguments)
    printed = subprocess.check_output(command, env=database.environment(**variables), text=True)
    return [float(word) for word in printed.split()]


def drain_peer(module: str, database: Database, job: str, messages: int, **settings: str) -> Result:
    """`settings` are variables for the peer. Those of the environment win, for trying other values."""
    settings = {name: os.environ.get(name, value) for name, value in settings.items()}
    peer(module, database, "fill", messages, POSTROAD_STORE=database.direct_url, **settings)
    database.checkpoint()
    before = database.commits()
    [seconds] = peer(module, database, job, messages, **settings)
    return Result(messages / seconds, 1000 * (database.commits() - before) / messages)
