"""Each function plays the web process beside real workers: `manage.py shell -c` calls it."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import Client

from library.handlers import Churn, PassOn, Write, WriteAsync
from library.models import Note, notes
from postroad.django import bus
from tests.support.waiting import eventually

RUN = [sys.executable, sys.argv[0], "postroad", "run"]


@contextmanager
def worker(*options):
    with subprocess.Popen([*RUN, *options]) as process:
        try:
            yield
        finally:
            process.terminate()


def run_until_idle(*options):
    subprocess.run([*RUN, "--until-idle", *options], check=True)


def sends():
    for path in ("/sync/a", "/sync/undone", "/async/b"):
        Client().get(path)
    with suppress(KeyError), transaction.atomic():
        async_to_sync(bus.asend)(Write("undone"))
        raise KeyError
    bus.send_many([PassOn(), WriteAsync("c"), Write("fail")])
    run_until_idle()
    texts = sorted(each.partition(" after")[0] for each in notes())
    assert texts == ["a", "b", "c", "from async", "passed on", "view a"], texts


def other_ways_to_run():
    bus.send(Write("inline"))
    run_until_idle("--inline", "--only", "write")
    with bus.running(until_idle=True):
        bus.send(Write("in this process"))
    assert notes() == ["inline", "in this process"]
    with worker("--reload"):
        bus.send(Write("reloading"))
        eventually(lambda: "reloading" in notes())


def requests_under_a_backlog():
    bus.send_many([Churn()] * 2000)
    churned = Note.objects.filter(text="churn").count
    with worker(), ThreadPoolExecutor(4) as threads:
        eventually(churned)
        statuses = list(threads.map(lambda n: Client().get(f"/sync/{n}").status_code, range(100)))
        so_far = churned()
        eventually(lambda: churned() > so_far)
    assert statuses == [200] * 100


def status(result):
    result.refresh()
    return result.status


def queues_and_statuses():
    from library import tasks

    blocked, mail, count = tasks.block.enqueue(), tasks.mail.enqueue(), tasks.count.enqueue()
    run_until_idle("--only", "tasks.mail")
    assert (status(blocked), status(mail)) == ("READY", "SUCCESSFUL")
    with worker("--only", "tasks.*"):
        eventually(lambda: status(blocked) == "RUNNING")
        Path("go").touch()
        failed = tasks.fail.enqueue()
        eventually(lambda: [*map(status, (blocked, count, failed))] == ["SUCCESSFUL", "SUCCESSFUL", "FAILED"])
    assert blocked.enqueued_at < blocked.started_at < blocked.finished_at
    assert (failed.attempts, [each.exception_class for each in failed.errors]) == (1, [KeyError])


def killed_workers():
    from library import tasks

    with worker():
        interrupted = tasks.die_once.enqueue()
        eventually(lambda: status(interrupted) == "SUCCESSFUL")
        succeeded = tasks.end_then_die.enqueue(False)
        eventually(lambda: not bus.store.backlog.deliveries())
        failed = tasks.end_then_die.enqueue(True)
        eventually(lambda: status(failed) == "FAILED")
    assert (interrupted.attempts, status(succeeded), failed.attempts) == (2, "SUCCESSFUL", 1)
    assert notes() == ["ran False", "ran True"]
