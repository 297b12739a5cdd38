"""The senders' process. Each writes down what it is about to send, and then what it was told."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from postroad import StoreUnavailable
from torture import database
from torture.app import SENT, shop
from torture.workload import Burst, Workload

SENDERS = "ab"


def send(burst: Burst, direct_url: str) -> str:
    messages = [SENT[kind](*fields) for kind, *fields in burst.repeats + burst.messages]
    while True:
        try:
            if burst.manner in ("send", "once"):
                shop.send_many(messages)
                return "accepted"
            with closing(database.connect(direct_url)) as db:
                shop.send_many(messages, tx=db)
                if burst.manner == "rollback":
                    db.rollback()
                    return "rolled back"
                db.commit()
                return "accepted"
        except (StoreUnavailable, *database.ERRORS) as error:
            print(time.strftime("%X"), burst.manner, repr(error), flush=True)
            time.sleep(0.25)
            if burst.manner == "once":
                return "in doubt"


def serve(folder: Path, name: str, seed: str, messages: int, seconds: float, direct_url: str) -> None:
    began, sent = time.monotonic(), 0
    with (folder / f"sent-{name}.jsonl").open("w", buffering=1) as record:
        for burst in Workload(seed, name, messages).bursts():
            time.sleep(max(0, began + seconds * min(1, sent / messages) - time.monotonic()))
            print(json.dumps([message[:4] for message in burst.messages]), file=record)
            answer = send(burst, direct_url)
            print(json.dumps(answer), file=record)
            sent += len(burst.messages) * (answer != "rolled back")


def main(folder: str, seed: str, messages: str, seconds: str, direct_url: str) -> None:
    share = -(-int(messages) // len(SENDERS))
    with ThreadPoolExecutor(len(SENDERS)) as pool:
        list(
            pool.map(lambda name: serve(Path(folder), name, seed, share, float(seconds), direct_url), SENDERS)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
