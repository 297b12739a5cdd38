"""PgQueuer on asyncpg and uvloop. At least once, in no order, and the update commits apart from the job."""

import asyncio
import json
import os
import sys
import time

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager
from pgqueuer.types import QueueExecutionMode

URL = os.environ["POSTROAD_STORE"]
# The fastest of batches of 100 to 2,000 and pools of 2 to 32.
BATCH = int(os.environ.get("PEER_BATCH", 500))
POOL = int(os.environ.get("PEER_POOL", 16))


def body(number: int, cents: int = 1) -> bytes:
    return json.dumps({"payment_id": f"p{number:09}", "account": number % 1000, "cents": cents}).encode()


async def fill(queries: Queries, count: int) -> None:
    await queries.install()
    for first in range(0, count, 5000):
        bodies = [body(number) for number in range(first, min(first + 5000, count))]
        await queries.enqueue(["apply"] * len(bodies), bodies, [0] * len(bodies))


async def drain(manager: QueueManager) -> None:
    began = time.perf_counter()
    await manager.run(batch_size=BATCH, mode=QueueExecutionMode.drain)
    print(time.perf_counter() - began)


async def empty(queries: Queries, count: int) -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("apply")
    async def do_nothing(job: Job) -> None:
        pass

    await drain(manager)


async def update(queries: Queries, count: int) -> None:
    async def leave_as_it_is(connection: asyncpg.Connection) -> None:
        """The pool's usual reset costs a round trip for each job."""

    manager = QueueManager(queries)
    pool = await asyncpg.create_pool(URL, min_size=POOL, max_size=POOL, reset=leave_as_it_is)

    @manager.entrypoint("apply")
    async def apply(job: Job) -> None:
        payment = json.loads(job.payload)
        await pool.execute(
            "update account set cents = cents + $1 where id = $2", payment["cents"], payment["account"]
        )

    await drain(manager)


async def print_delays(queries: Queries, count: int) -> None:
    manager = QueueManager(queries)

    @manager.entrypoint("apply")
    async def print_delay(job: Job) -> None:
        print(time.monotonic_ns() - json.loads(job.payload)["cents"], flush=True)

    await manager.run()


async def trickle(queries: Queries, count: int) -> None:
    for number in range(count):
        await asyncio.sleep(0.02)
        await queries.enqueue("apply", body(number, time.monotonic_ns()))


async def send_in_transactions(queries: Queries, count: int) -> None:
    await queries.install()
    connection = await asyncpg.connect(URL)
    outbox = Queries(AsyncpgDriver(connection))
    began = time.perf_counter()
    for number in range(count):
        async with connection.transaction():
            await outbox.enqueue("apply", body(number))
    print(time.perf_counter() - began)


async def main(job: str, count: str) -> None:
    await globals()[job](Queries(AsyncpgDriver(await asyncpg.connect(URL))), int(count))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
