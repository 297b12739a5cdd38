"""`--profile`: microseconds for each message, by process and by PostgreSQL function."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.lab import Database

TICKS = os.sysconf("SC_CLK_TCK")
TRACKED = "select count(*) from pg_stat_activity where datname = current_database() and backend_start > '{}'"
FUNCTIONS = "select funcname, calls, total_time, self_time from pg_stat_user_functions order by 3 desc"


def family_seconds(pid: int) -> float:
    """The CPU time of a process and its descendants, including those that have ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        files = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for file in files for child in file.read_text().split()]
        return sum(map(int, fields[11:15])) / TICKS + sum(map(family_seconds, children))
    return 0


@contextmanager
def by_process(database: Database, worker: int, messages: int) -> Iterator[None]:
    """Enter this once the worker is ready, so that its start-up is left out."""
    if not database.is_profiled:
        yield
        return

    def read() -> dict[str, float]:
        seconds = {"the worker": family_seconds(worker)}
        if not database.is_sqlite:
            pid_file = database.value("select pg_read_file('postmaster.pid')")
            seconds["PostgreSQL"] = family_seconds(int(pid_file.split()[0]))
        return seconds | {"idle, of all cores": int(Path("/proc/stat").read_text().split()[4]) / TICKS}

    before = read()
    yield
    for name, seconds in read().items():
        print(f"    {name:<24}{1e6 * (seconds - before[name]) / messages:8.1f} µs of CPU", file=sys.stderr)


@contextmanager
def by_function(database: Database, messages: int) -> Iterator[None]:
    """Covers the connections that open and close inside it. Its times include waits, as for a lock."""
    if not database.is_profiled or database.is_sqlite:
        yield
        return
    database.execute(f"alter database {database.connection.info.dbname} set track_functions = 'all'")
    began = database.value("select now()")
    yield
    while database.value(TRACKED.format(began)):  # A backend reports its last counts as it exits.
        time.sleep(0.05)
    for name, calls, *milliseconds in database.execute(FUNCTIONS):
        total, own = (1000 * each / messages for each in milliseconds)
        if total >= 0.05:
            line = f"{name + '()':<24}{total:8.1f} µs, {own:6.1f} without its callees, in {calls:,} calls"
            print(f"    {line}", file=sys.stderr)
