"""A service's web process. It sends three streams of numbered steps, and records each step in `sent`.

Each line of its input calls a method of `Controls`. It sends from the first line until the input ends.
"""

import math
import os
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from postroad import RequestTimeout, StoreError
from postroad.operations import Operations
from tests.stores.upgrade.load import plan
from tests.stores.upgrade.load.app import RELEASE, SERVICE, bus, ours, theirs
from tests.support.database import connect, execute

URL = os.environ["POSTROAD_STORE"]


def send_payments(db, step):
    """Through the outbox. One transaction in five comes after one that is rolled back."""
    if step % 5 == 0:
        record(db, "rolled back", step)
        bus.send(theirs.Pay(plan.account(step), -1), tx=db)
        db.rollback()
    record(db, "payments", step)
    bus.send_many((theirs.Pay(plan.account(number), number) for number in plan.payments(step)), tx=db)


def send_order(db, step):
    key = str(step)
    if step == 0:
        bus.send(ours.Remind("tomorrow", 0), id=f"{SERVICE} tomorrow", delay=86400)
    bus.send(ours.Remind(plan.account(step), step), id=key, delay=1)
    for cls in ours.Order, ours.Basket, theirs.Deliver:
        bus.send(cls(key, step), id=key)
    for cls in theirs.Part, theirs.Amend:
        bus.send(cls(key, 2), id=key)
    if not plan.stays_open(step):
        complete_order(step)
    record(db, "orders", step)


def complete_order(step):
    key = str(step)
    for message in (
        theirs.Stocked(key, step),
        theirs.Part(key, 1),
        theirs.Amend(key, 1),
        ours.Close(key, step),
    ):
        bus.send(message, id=f"rest of {key}")


def request_quote(db, step):
    reply = bus.request(theirs.GetQuote("quotes", step), ours.Quote, id=str(step), timeout=1)
    assert reply == ours.Quote("quotes", plan.price(step))
    record(db, "quotes", step)


def record(db, stream, step):
    execute(db, "insert into sent values (?, ?, ?, ?) on conflict do nothing", SERVICE, stream, step, RELEASE)


def steps_sent(db, stream):
    [(count,)] = execute(db, "select count(*) from sent where service = ? and stream = ?", SERVICE, stream)
    db.commit()
    return count


def try_step(db, send, step):
    try:
        with suppress(RequestTimeout):
            send(db, step)
            db.commit()
            return True
    except (StoreError, sqlite3.OperationalError) as error:
        print(error, flush=True)
        db.rollback()
    return False


# With each, how many of its predecessor's steps a sender repeats. They have ids, so that must do nothing.
STREAMS = {"payments": (send_payments, 0), "orders": (send_order, 2), "quotes": (request_quote, 2)}


class Controls:
    def __init__(self):
        self.stopped = threading.Event()
        self.finishes = False
        self._quick_until = self._rate = 0
        self._changed = threading.Condition()

    def hurry(self, until_step, rate):
        with self._changed:
            self._quick_until, self._rate = until_step, rate
            self._changed.notify_all()

    def stop(self):
        self.stopped.set()
        self.hurry(math.inf, 1)

    def limit_payments(self, rate):
        Operations(bus.store).control.set_rate(f"{SERVICE}/pay", rate)

    def finish(self):
        self.finishes = True

    def await_turn(self, step):
        """After a burst the pauses grow, so that senders do not outrun the workers on a slow machine."""
        with self._changed:
            pause = 1 + max(0, step - self._quick_until)
            is_quick = self._changed.wait_for(lambda: step < self._quick_until, pause)
        return not self.stopped.wait(1 / self._rate if is_quick else 0)


def keep_sending(stream, controls):
    send, repeated = STREAMS[stream]
    with closing(connect(URL)) as db:
        step = max(0, steps_sent(db, stream) - repeated)
        while controls.await_turn(step):
            step += try_step(db, send, step)


def leave_nothing_half_done():
    with closing(connect(URL)) as db:
        for stream, (send, _) in STREAMS.items():
            while not try_step(db, send, steps_sent(db, stream)):
                pass
        for step in filter(plan.stays_open, range(steps_sent(db, "orders"))):
            complete_order(step)


def main():
    controls, streams = Controls(), []
    with ThreadPoolExecutor() as threads:
        try:
            for method, *numbers in map(str.split, sys.stdin):
                getattr(controls, method)(*map(float, numbers))
                streams = streams or [threads.submit(keep_sending, name, controls) for name in STREAMS]
        finally:
            controls.stop()
    for each in streams:
        each.result()
    if controls.finishes:
        leave_nothing_half_done()


if __name__ == "__main__":
    main()
