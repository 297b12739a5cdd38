"""A web application's requests, which lock the rows that the bank's payments update.

Each takes its two locks in one order, and a payment takes only one, so there must be no deadlock.
"""

import random
import threading
import time
from contextlib import closing
from pathlib import Path

import psycopg

from postroad import Bus, StoreUnavailable
from torture import database
from torture.app.effects import ON_SQLITE, Db, execute
from torture.app.messages import Transfer
from torture.workload import ACCOUNTS

_PAUSE = 0.1  # seconds between the requests of one thread


def _transfer(bus: Bus, db: Db, payer: str, payee: str, cents: int) -> None:
    """It reads a balance and writes it back, so without its lock it would undo a payment."""
    if ON_SQLITE:
        db.execute("begin immediate")
    read = f"select cents, transfers from balance where account = ? {'' if ON_SQLITE else 'for update'}"
    rows = {each: execute(db, read, each).fetchone() for each in sorted([payer, payee])}
    number = rows[payer][1] + 1
    write = "update balance set cents = ?, transfers = ? where account = ?"
    execute(db, write, rows[payer][0] - cents, number, payer)
    execute(db, write, rows[payee][0] + cents, rows[payee][1], payee)
    execute(db, "insert into transfer values (?, ?, ?, ?)", payer, number, cents, payee)
    bus.send(Transfer(payer, number, cents), tx=db)
    db.commit()


def serve(bus: Bus, url: str, seed: str, folder: Path, stop: threading.Event) -> None:
    rng = random.Random(seed)
    while not stop.wait(_PAUSE):
        try:
            with closing(database.connect(url)) as db:
                while not stop.wait(_PAUSE):
                    _transfer(bus, db, *rng.sample(ACCOUNTS[:20], 2), rng.randrange(1, 1000))
        except psycopg.errors.DeadlockDetected as error:
            with (folder / "deadlocks.log").open("a") as log:
                print(repr(error), file=log)
        except (StoreUnavailable, *database.ERRORS) as error:
            print(time.strftime("%X"), "web", repr(error), flush=True)
