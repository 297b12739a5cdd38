"""Handlers that start processes."""

import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from postroad import Bus
from tests.isolation.apps.common import ONCE, Job, News
from tests.support.database import connection_type
from tests.support.markers import note

bus = Bus("app")
Db = connection_type(os.environ["POSTROAD_STORE"])
fork = multiprocessing.get_context("fork")


def handler(function):
    return bus.handler(function, on=function.__name__, retry=ONCE, timeout=30)


def exit_code(target, *arguments, context=fork, end=None):
    child = context.Process(target=target, args=arguments)
    child.start()
    if end:
        end(child)
    child.join()
    return child.exitcode


@handler
def leaves_a_pool(job: Job) -> None:
    with fork.Pool(1) as pool:
        pid = pool.apply(os.getpid)
        pool.apply_async(time.sleep, [600])
    note("results", f"pool's child is gone: {not os.path.exists(f'/proc/{pid}')}")


@handler
def starts_processes(job: Job, db: Db) -> None:
    codes = [
        exit_code(int),
        exit_code(int, context=multiprocessing.get_context("spawn")),
        exit_code(sys.exit, 3),
        exit_code(time.sleep, 600, end=lambda child: child.terminate()) == -signal.SIGTERM,
    ]
    note("results", f"exit codes: {codes}")


@handler
async def uses_an_executor(job: Job) -> None:
    with ProcessPoolExecutor(1, fork) as pool:
        note("results", f"executor: {pool.submit(abs, -1).result()}")


@handler
def forks(job: Job, db: Db) -> News:
    if (pid := os.fork()) == 0:
        sys.exit(4)
    note("results", f"fork: {os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])}")
    return News(1)


@handler
def sends_from_a_child(job: Job) -> None:
    note("results", f"send: {exit_code(bus.send, News(2))}")


@handler
def leaves_a_daemon(job: Job) -> None:
    child = fork.Process(target=time.sleep, args=[600], daemon=True)
    child.start()
    note("daemon", child.pid)
