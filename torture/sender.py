"""The senders' process. Each sender logs what it is about to send, and then the outcome."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from postroad import StoreUnavailable
from torture import database
from torture.app import SENT, shop
from torture.workload import Batch, Workload

SENDERS = "ab"


def send(batch: Batch, direct_url: str) -> str:
    messages = [SENT[kind](*fields) for kind, *fields in batch.duplicates + batch.messages]
    options = {"tenant": batch.tenant, "priority": batch.priority}
    while True:
        try:
            if batch.mode in ("send", "once"):
                shop.send_many(messages, **options)
                return "accepted"
            with closing(database.connect(direct_url)) as db:
                shop.send_many(messages, tx=db, **options)
                if batch.mode == "rollback":
                    db.rollback()
                    return "rolled back"
                db.commit()
                return "accepted"
        except (StoreUnavailable, *database.ERRORS) as error:
            print(time.strftime("%X"), batch.mode, repr(error), flush=True)
            time.sleep(0.25)
            if batch.mode == "once":
                return "in doubt"


def serve(folder: Path, name: str, seed: str, messages: int, seconds: float, direct_url: str) -> None:
    began, sent = time.monotonic(), 0
    with (folder / f"sent-{name}.jsonl").open("w", buffering=1) as record:
        for batch in Workload(seed, name, messages).batches():
            time.sleep(max(0, began + seconds * min(1, sent / messages) - time.monotonic()))
            print(json.dumps([message[:4] for message in batch.messages]), file=record)
            answer = send(batch, direct_url)
            print(json.dumps(answer), file=record)
            sent += len(batch.messages) * (answer != "rolled back")


def main(folder: str, seed: str, messages: str, seconds: str, direct_url: str) -> None:
    per_sender = -(-int(messages) // len(SENDERS))
    with ThreadPoolExecutor(len(SENDERS)) as pool:
        list(
            pool.map(
                lambda name: serve(Path(folder), name, seed, per_sender, float(seconds), direct_url), SENDERS
            )
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
