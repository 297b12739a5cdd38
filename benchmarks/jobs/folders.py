"""A folder source on a disk, on SFTP and on S3, with the servers on loopback."""

import json
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from s3fs import S3FileSystem
from servers import MinIO, OpenSSH

from benchmarks.apps import folders, payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Lab
from benchmarks.running import on, running
from postroad.endpoints import FolderSource, Intake

POLLS = 200


class Place(NamedTuple):
    url: str
    options: dict[str, str]
    put: Callable[[str, bytes], object]


@contextmanager
def place(kind: str) -> Iterator[Place]:
    def put(folder: Path, name: str, content: bytes) -> None:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)

    if kind == "local":
        with tempfile.TemporaryDirectory() as folder:
            yield Place(folder, {}, partial(put, Path(folder)))
    elif kind == "SFTP":
        with OpenSSH() as server:
            folder = server.new_folder()
            yield Place(f"{server.url}{folder}", server.options, partial(put, folder))
    else:
        with MinIO() as server:
            files = S3FileSystem(**server.options)
            files.mkdir("bench")
            yield Place(
                "s3://bench/in", server.options, lambda name, data: files.pipe(f"bench/in/{name}", data)
            )


def read_csv(kind: str, count: int, lab: Lab) -> dict[str, Result]:
    count = lab.scaled(count)
    rows = "".join(f"{each.payment_id},{each.account},{each.cents}\n" for each in payments.payments(count))
    with lab.database("sqlite") as database, place(kind) as folder:
        folder.put("payments.csv", f"payment_id,account,cents\n{rows}".encode())
        variables = {"FOLDER": folder.url, "FOLDER_OPTIONS": json.dumps(folder.options)}
        with running("folders:bus", database, **variables) as run:
            run.read_until("from payments.csv")
            run.record_memory()
        expect(database.value("select count(*) from postroad.message"), count, "rows sent")
    return {"": Result(run.seconds), ", MB": Result(run.peak_megabytes)}


class _Polls(threading.Event):
    """A stop signal that times what happens between two waits, and does not wait."""

    def __init__(self) -> None:
        super().__init__()
        self.moments: list[float] = []

    def wait(self, timeout: float | None = None) -> bool:
        self.moments.append(time.perf_counter())
        return len(self.moments) > POLLS


def idle_poll(kind: str, archived: int, lab: Lab) -> Result:
    with lab.database("sqlite") as database, place(kind) as folder, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: folder.put(f"archive/{n}.csv", b"x"), range(lab.scaled(archived))))
        source = FolderSource(folder.url, payments.ApplyPayment, storage_options=folder.options)
        polls, bus = _Polls(), on(folders.bus, database)
        bus.sender.register()
        source.serve(intake := Intake(bus.application(), 1, source.name, polls, lambda: None))
        expect(intake.is_idle, True, "idle")
    return Result(
        1000 * statistics.median(b - a for a, b in zip(polls.moments, polls.moments[1:], strict=False))
    )


KINDS = ("local", "SFTP", "S3")
JOBS = [
    Job(
        "folders",
        "A CSV file from a folder into SQLite",
        "s",
        {f"{kind}, 1,000,000": partial(read_csv, kind, 1_000_000) for kind in KINDS}
        | {"SFTP, 250,000": partial(read_csv, "SFTP", 250_000)},
        [
            Target("SFTP, 1,000,000", "local, 1,000,000", at_most=1.5),
            Target("S3, 1,000,000", "local, 1,000,000"),
            Target("SFTP, 1,000,000, MB", "SFTP, 250,000, MB", at_most=1.2),
        ],
    ),
    Job(
        "idle-poll",
        "A scan of an empty folder, by the number of files in its archive",
        "ms",
        {f"{kind}, {n:,}": partial(idle_poll, kind, n) for kind in KINDS for n in (1, 20_000)},
        [Target(f"{kind}, 20,000", f"{kind}, 1", at_most=1.2) for kind in KINDS],
        runs=1,
    ),
]
