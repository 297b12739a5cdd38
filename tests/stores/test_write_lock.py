"""Threads get SQLite's write lock in the order in which they asked for it, and always give it back."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from postroad import Bus
from postroad.stores.sqlite import locks
from postroad.stores.sqlite.locks import FifoLock, WriteLock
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


@pytest.mark.parametrize("taken", [1, 2])
def test_an_interrupt_just_after_a_file_is_locked_leaves_it_free(tmp_path, monkeypatch, taken):
    try_lock, files = locks.try_lock, []

    def interrupted(file):
        assert try_lock(file)
        files.append(file)
        if len(files) == taken:
            raise KeyboardInterrupt
        return True

    with closing(Bus("shop", f"sqlite:///{tmp_path}/shop.db")) as bus:
        first, second = (WriteLock(bus.application().store.address) for _ in range(2))
        monkeypatch.setattr(locks, "try_lock", interrupted)
        with pytest.raises(KeyboardInterrupt), first.held():
            pass
        with second.held():
            assert len(files) == taken + 2
