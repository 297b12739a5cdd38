"""An application in the middle of a deploy. Run by the released code, this leaves that deploy half done."""

from datetime import UTC, datetime

from postroad import Bus, Group, Reject, command, event
from tests.stores.upgrade.app import Db, numbered, record

Booked, Opened, Voided, Counted = (
    numbered(event, name) for name in ("booked", "entered", "voided", "counted")
)
Ship = numbered(command, "ship")

before, bus = Bus("office"), Bus("office")


@before.handler
@bus.handler
def ledger(message: Booked, db: Db) -> None:
    record(db, "ledger", message.key, message.number)


@before.handler(name="journal")
@bus.handler
def daybook(message: Booked, db: Db) -> None:
    record(db, "daybook", message.key, message.number)


@before.handler(name="board")
def board_before(message: Opened, db: Db) -> None:
    record(db, "board", message.key, message.number)


@bus.handler
def board(message: Opened | Voided, db: Db) -> None:
    record(db, "board", message.key, message.number)


@before.handler
def carrier(message: Ship) -> None:
    raise Reject("no")


@bus.handler
def courier(message: Ship, db: Db) -> None:
    record(db, "courier", message.key, message.number)


@before.aggregator(by="key", size=2, timeout=3600)
def census(group: Group[Counted]) -> None:
    pass


def leave_half_done():
    from postroad.operations import Operations
    from postroad.stores import reshaping
    from postroad.testing.worker import SteppedWorker

    def run(name, size=100):
        [runner] = [each for each in worker.flows if each.subscription.name == name]
        worker.run(runner, worker.claim(runner, size))

    def advance(verb, steps):
        """The first step only marks the end of the log. Each later one takes two messages."""
        for _ in range(steps):
            jobs._step(next(job for job in reversed(jobs._pending()) if job.verb == verb))

    worker, jobs = SteppedWorker(before, {}), reshaping.Reshaper(before.store)
    subscriptions = Operations(before.store).subscriptions
    reshaping.STEP = 2

    before.send_many(Booked("a", number) for number in range(1, 7))
    run("ledger")
    run("journal")
    for name in "ledger", "journal":
        subscriptions.replay(name, datetime(2000, 1, 1, tzinfo=UTC))
    advance("replay", 3)  # The journal's. The ledger's does not begin.
    subscriptions.rename("journal", "daybook")

    before.send_many([Ship("dead", 1), Ship("dead", 2), *(Ship("a", number) for number in range(1, 6))])
    before.send(Ship("a", 6), delay=86400)
    run("carrier", 1)
    before.send_many(Counted(f"key {number}", 1) for number in range(6))
    run("census")
    for name in "carrier", "census":
        subscriptions.unsubscribe(name, force=True)
    advance("release", 3)
    advance("remove", 6)
    before.send_many([Booked("a", 7), Ship("a", 7)])

    # A worker of the next version has registered, and one of this version gets a message that is for that.
    following = Bus("office")
    following.handler(board)
    following.application().register(in_charge=True)
    following.send_many([Opened("a", 1), Voided("a", 2), Opened("a", 3)])
    run("board")


if __name__ == "__main__":
    leave_half_done()
