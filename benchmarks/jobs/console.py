"""What the console costs: its pages as the store grows, and the workers that run beside an open page."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from statistics import median

import httpx

from benchmarks.apps import payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Database, Lab
from benchmarks.running import drain, on, run_until_idle
from postroad.console import Console, serving

STORES = ("postgres", "sqlite")
SMALL, LARGE = 100_000, 1_000_000
SAMPLES = 5

PAGES = {
    "overview": "/",
    "causes": "/dead",
    "letters": "/dead/letters",
    "letter": "/dead/letter?ref=p9",
    "waiting": "/waiting",
    "search": "/search?q=9",
    "history": "/trace?id=p9",
    "subscription": "/subscription?name=apply",
    "workers": "/workers",
    "activity": "/activity",
    "tap": "/tap",
    "metrics": "/metrics",
}
STATUS = "postroad status"


def fill_with_failures(database: Database, count: int) -> None:
    """Of ten messages one is dead, one is held behind it, one is ready, and seven are done."""
    bus, tenth = on(payments.rejecting, database), count // 10
    bus.send_many(
        payments.ApplyPayment(f"p{n}", n - 1 if n % 9 == 1 else n, 0 if n % 9 == 0 else 1)
        for n in range(9 * tenth)
    )
    run_until_idle("payments:rejecting", database)
    bus.send_many(payments.ApplyPayment(f"p{n}", n, 1) for n in range(9 * tenth, 10 * tenth))
    expect(database.value("select count(*) from postroad.delivery"), 3 * tenth, "unfinished messages")
    database.checkpoint()


def milliseconds(work, samples: int) -> Result:
    times = []
    for _ in range(samples):
        began = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - began))
    return Result(median(times))


def postroad(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "postroad", *arguments]


@contextmanager
def signed_in(url: str) -> Iterator[httpx.Client]:
    with httpx.Client(base_url=url.partition("/?")[0], trust_env=False, timeout=120) as client:
        expect(client.get(url).status_code, 303, "signing in")
        yield client


def pages(store: str, count: int, lab: Lab) -> dict[str, Result]:
    with lab.database(store) as database:
        fill_with_failures(database, max(20, lab.scaled(count)))
        with closing(Console(database.url)) as console, serving(console) as url, signed_in(url) as client:
            results = {
                f", {name}": milliseconds(lambda path=path: client.get(path).raise_for_status(), SAMPLES)
                for name, path in PAGES.items()
            }
        status = partial(subprocess.check_output, postroad("status", "--json"), env=database.environment())
        return results | {f", {STATUS}": milliseconds(status, 3)}


@contextmanager
def open_overview(database: Database) -> Iterator[None]:
    """Requests the most expensive page as often as console.js does."""
    command, done = postroad("console", "--port=0"), threading.Event()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=database.environment(), text=True, **pipes) as process:
        try:
            with signed_in(process.stdout.readline().strip()) as client:

                def refresh() -> float:
                    response = client.get("/", headers={"x-refresh": "1"}).raise_for_status()
                    cost = float(response.headers["server-timing"].partition("dur=")[2]) / 1000
                    return min(max(2, 50 * cost), 15)

                def keep_fresh() -> None:
                    pause = 1.0
                    while not done.wait(pause):
                        pause = refresh()

                refresh()
                (watcher := threading.Thread(target=keep_fresh)).start()
                try:
                    yield
                finally:
                    done.set()
                    watcher.join()
        finally:
            process.terminate()


def beside(store: str, is_open: bool, lab: Lab) -> Result:
    count = lab.scaled(200_000)
    with lab.database(store) as database:
        on(payments.empty, database).send_many(payments.payments(count))
        with open_overview(database) if is_open else nullcontext():
            result = drain("payments:empty", database, count)
        expect(database.value("select count(*) from postroad.failure"), 0, "failed attempts")
        return result


JOBS = [
    Job(
        "console-pages",
        "Console pages and `status`, by messages in the store, of which a tenth are dead letters",
        "ms",
        {f"{store}, {size:,}": partial(pages, store, size) for store in STORES for size in (SMALL, LARGE)},
        [
            Target(f"{store}, {LARGE:,}, {name}", f"{store}, {SMALL:,}, {name}", at_most=3)
            for store in STORES
            for name in (*PAGES, STATUS)
        ],
        runs=1,
    ),
    Job(
        "console-open",
        "Empty handler, with and without an open console",
        "messages/s",
        {
            f"{store}, {name}": partial(beside, store, name == "open")
            for store in STORES
            for name in ("closed", "open")
        },
        [Target(f"{store}, open", f"{store}, closed", at_least=0.95) for store in STORES],
    ),
]
