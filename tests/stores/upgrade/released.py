"""What a program of the released version does to its store. Each argument names a function to call."""

import json
import os
import sys
from contextlib import closing
from datetime import UTC, datetime

from postroad.operations import Operations, Selection
from postroad.testing.worker import SteppedWorker
from tests.stores.upgrade import app
from tests.stores.upgrade.app import bus
from tests.support.database import connect
from tests.support.records import unfinished
from tests.support.waiting import eventually

URL = os.environ["POSTROAD_STORE"]


def send(cls, key, *numbers, **options):
    for number in numbers:
        bus.send(cls(key, number), **options)


def subscription(name):
    with bus.store.reading() as sql:
        return sql("select id from postroad.subscription where name = :name", name=name)[0][0]


def register():
    bus.register()


def first_messages():
    for key in ("a", "rejected", "retrying"):
        send(app.Pay, key, 1, 2, 3)
    send(app.Pay, "edited", -1, id="wrong")
    send(app.Pay, "edited", 2)
    send(app.Pay, "discarded", -1, id="unwanted")
    send(app.Pay, "discarded", 2)
    send(app.Pay, "expired", 1, expires=0.001)
    send(app.Pay, "conflict", 1, 2, id="twice")
    send(app.Lax, "a", 1, 2)
    send(app.Slow, "slow", 1, 2)
    send(app.Remind, "tomorrow", 1, delay=86400)
    send(app.Product, "early", 1, 2)
    send(app.Product, "late", 1, 2)
    send(app.Amend, "a", 1, 4, 3)
    send(app.Opened, "a", 1)
    send(app.Closed, "unopened", 10)
    send(app.Orphan, "a", 1, 2)
    send(app.Orphan, "tomorrow", 1, delay=86400)
    send(app.Price, "a", 1, 2)


def operate():
    """With no worker there, so that all of this is left pending."""
    from postroad.core.settlement import Settlement

    operations = Operations(bus.store)
    operations.mending.edit("wrong", b'{"key": "edited", "number": 1}')
    operations.mending.discard(Selection(ids=["unwanted"]))
    operations.control.pause("audit")
    operations.control.set_concurrency("pay", 3)
    operations.control.set_rate("remind", 500)
    operations.control.add_detour("screened", "screen")
    operations.subscriptions.replay("ledger", datetime(2000, 1, 1, tzinfo=UTC))
    send(app.Audit, "a", 1, 2)
    send(app.Screened, "a", 1, 2)
    send(app.Pay, "rejected", 4)
    send(app.Pay, "retrying", 4)
    send(app.Pay, "discarded", 3)
    send(app.Slow, "slow", 3)

    # This is a worker that dies between a commit and its next claim, which would have woken the waits.
    send(app.Supplier, "early", 1)
    bus.store.presence.join(1, "shop", 1)
    [claimed] = bus.store.claim(subscription("supplier"), 1, 1, 1, 1)
    settlement = Settlement(subscription("supplier"), 1, [claimed.message], [claimed.claim])
    settlement.keys, settlement.handled_types, settlement.tally.handled = {"early"}, {"supplier"}, 1
    bus.store.commit([settlement])


def two_delayed_messages():
    """The first comes due, and so gets a position past the end of the log."""
    send(app.Remind, "a", 1, delay=0.01)
    send(app.Remind, "a", 2, delay=1.5)
    send(app.Remind, "b", 1, delay=0.001)
    remind = subscription("remind")
    eventually(lambda: bus.store.claim(remind, 1, 1, 0, 1) or unfinished(URL)[0].state == "ready")


def payments():
    bus.send_many(app.Pay(f"key {number % 3}", number) for number in range(20))


def orphans():
    send(app.Orphan, "a", *range(10))


def start_detour():
    bus.register()
    control = Operations(bus.store).control
    control.pause("screened")
    control.add_detour("screened", "screen")
    send(app.Screened, "a", 1, 2, 3, 4)


def pass_two():
    """What passes is stored after the messages that the filter still has."""
    worker = SteppedWorker(bus, {})
    [runner] = [each for each in worker.flows if each.subscription.name == "screen"]
    worker.run(runner, worker.claim(runner, 2))
    worker.stop()


def finished_messages():
    bus.send_many(app.Noise("a", number) for number in range(5000))


def serve():
    """Like a web server: it sends and operates on request, having checked the store's format only once."""
    from postroad.stores.pruning import prune

    operations = Operations(bus.store)

    def send_in_transaction(number):
        with closing(connect(URL)) as db:
            try:
                send(app.Remind, "web", number, tx=db)
            finally:
                db.commit()

    requests = {
        "send": lambda number: send(app.Remind, "web", number),
        "send_in_transaction": send_in_transaction,
        "send_many": lambda number: bus.send_many([app.Remind("web", number), app.Remind("web", number + 1)]),
        "retry": lambda _: operations.mending.retry(Selection(subscription="pay")),
        "discard": lambda _: operations.mending.discard(Selection(subscription="pay")),
        "replay": lambda _: operations.subscriptions.replay("ledger", datetime(2000, 1, 1, tzinfo=UTC)),
        "unsubscribe": lambda _: operations.subscriptions.unsubscribe("pay", force=True),
        "status": lambda _: operations.status(),
        "claim": lambda token: bus.store.claim(subscription("remind"), 1, token, 1, 1),
        "prune": lambda _: list(prune(bus.store)),
    }
    bus.register()
    for line in sys.stdin:
        name, number = line.split()
        try:
            requests[name](int(number))
            print(json.dumps(None), flush=True)
        except Exception as error:
            print(json.dumps(str(error)), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
