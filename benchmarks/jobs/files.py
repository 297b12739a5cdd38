"""A CSV file through `postroad send`, on SQLite."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Lab
from benchmarks.running import megabytes, on


def send_many(count: int, lab: Lab) -> Result:
    count = lab.scaled(count)
    with lab.database("sqlite") as database:
        began = time.perf_counter()
        on(payments.empty, database).send_many(payments.payments(count))
        return Result(count / (time.perf_counter() - began))


def send_csv(count: int, lab: Lab) -> dict[str, Result]:
    count = lab.scaled(count)
    with lab.database("sqlite") as database, tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        file.write("payment_id,account,cents\n")
        file.writelines(
            f"{each.payment_id},{each.account},{each.cents}\n" for each in payments.payments(count)
        )
        file.flush()
        arguments = ["send", "benchmarks.apps.payments:empty", "payments.apply", file.name]
        began = time.perf_counter()
        command = [sys.executable, "-m", "postroad", *arguments]
        with subprocess.Popen(command, env=database.environment(), stdout=subprocess.DEVNULL) as process:
            peak = 0.0
            while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                peak = max(peak, megabytes(process.pid, "VmHWM"))
                time.sleep(0.05)
        seconds = time.perf_counter() - began
        expect(database.value("select count(*) from postroad.delivery"), count, "rows sent")
    return {"": Result(count / seconds), ", MB": Result(peak)}


JOBS = [
    Job(
        "csv",
        "Into SQLite: `postroad send` of a CSV file, start-up included",
        "rows/s",
        {
            "send_many, 1,000,000": partial(send_many, 1_000_000),
            "CSV, 100,000": partial(send_csv, 100_000),
            "CSV, 1,000,000": partial(send_csv, 1_000_000),
        },
        [
            Target("CSV, 1,000,000", "send_many, 1,000,000", at_least=0.5),
            Target("CSV, 1,000,000", "CSV, 100,000", at_least=10 / 12),
            Target("CSV, 1,000,000, MB", None, at_most=200),
        ],
        runs=1,
    )
]
