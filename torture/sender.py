"""The process that loads the services. Each sender logs what it is about to do, and then the outcome."""

import json
import sys
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from postroad import Bus, StoreUnavailable
from torture import database, web
from torture.app import shop
from torture.app.messages import message
from torture.workload import FLOOD_SHARE, SENDERS, Batch, Message, Workload, floods

_REMINDER_DELAY = 1.0  # seconds


def _try(bus: Bus, batch: Batch, direct_url: str) -> str:
    if batch.mode == "cancel":
        return _cancel(bus, *batch.messages)
    messages = [message(*each) for each in (*batch.duplicates, *batch.messages)]
    if batch.mode in ("outbox", "rollback"):
        with closing(database.connect(direct_url)) as db:
            bus.send_many(messages, tx=db, priority=batch.priority)
            if batch.mode == "rollback":
                db.rollback()
                return "rolled back"
            db.commit()
    else:
        bus.send_many(
            messages, priority=batch.priority, delay=_REMINDER_DELAY * (batch.mode == "delay") or None
        )
    return "accepted"


def _cancel(bus: Bus, sent: Message) -> str:
    if sent.kind == "trip":
        bus.cancel(correlation_id=sent.key)
        return "cancelled"
    return "cancelled" if bus.cancel(sent.key) else "too late"


def _perform(bus: Bus, batch: Batch, direct_url: str) -> str:
    has_failed = False
    while True:
        try:
            answer = _try(bus, batch, direct_url)
        except (StoreUnavailable, *database.ERRORS) as error:
            print(time.strftime("%X"), batch.mode, repr(error), flush=True)
            has_failed = True
            time.sleep(0.25)
            if batch.mode == "once":
                return "in doubt"
        else:  # A cancellation that failed may have committed, and then its repetition finds nothing.
            return "maybe cancelled" if has_failed and answer == "too late" else answer


def _serve(log: Path, bus: Bus, batches: Iterable[Batch], rate: float, direct_url: str) -> None:
    began, sent = time.monotonic(), 0
    with log.open("w", buffering=1) as record:
        for batch in batches:
            time.sleep(max(0, began + sent / rate - time.monotonic()))
            print(json.dumps([time.monotonic(), batch.messages]), file=record)
            answer = _perform(bus, batch, direct_url)
            print(json.dumps(answer), file=record)
            sent += len(batch.messages) * (answer in ("accepted", "in doubt"))


def main(folder: Path, seed: str, messages: int, seconds: float, shop_url: str, bank_url: str) -> None:
    flooded = int(messages * FLOOD_SHARE)
    share = -(-(messages - flooded) // len(SENDERS))
    # The web application and the floods write to the bank's own store, as a broker's queue is not fair.
    bank, stop = Bus("web", bank_url, broker=""), threading.Event()
    senders = {name: (shop.bus, Workload(seed, name, share).batches(), share) for name in SENDERS}
    senders["floods"] = bank, floods(flooded), flooded + 1
    with ThreadPoolExecutor() as pool:
        requests = [pool.submit(web.serve, bank, bank_url, f"{seed} {n}", folder, stop) for n in range(2)]
        try:
            for each in [
                pool.submit(_serve, folder / f"sent-{name}.jsonl", bus, batches, size / seconds, shop_url)
                for name, (bus, batches, size) in senders.items()
            ]:
                each.result()
        finally:
            stop.set()
        for each in requests:
            each.result()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *json.loads(sys.argv[2]))
