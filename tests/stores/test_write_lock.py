"""Threads get SQLite's write lock in the order in which they asked for it."""

from concurrent.futures import ThreadPoolExecutor

from postroad.stores.sqlite.locks import FifoLock
from tests.support.waiting import eventually


def test_a_thread_that_releases_the_lock_goes_behind_those_that_wait():
    lock, order = FifoLock(), []

    def write(name):
        assert lock.acquire(timeout=60)
        order.append(name)
        lock.release()

    assert lock.acquire(timeout=0)
    with ThreadPoolExecutor(3) as pool:
        for number in range(3):
            pool.submit(write, number)
            eventually(lambda waiting=number + 1: len(lock._tickets) == 1 + waiting)
        lock.release()
        write("again")
    assert order == [0, 1, 2, "again"]


def test_a_thread_that_gives_up_leaves_the_lock_to_the_others():
    lock = FifoLock()
    assert lock.acquire(timeout=0)
    assert not lock.acquire(timeout=0)
    assert not lock.acquire(timeout=0)
    lock.release()
    assert lock.acquire(timeout=0)
