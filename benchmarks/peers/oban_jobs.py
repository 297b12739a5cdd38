"""Oban on uvloop. At least once, in no order, and the update commits apart from the job.

Oban itself runs on psycopg. The update uses asyncpg, which is faster.
"""

import asyncio
import os
import sys
import time

import asyncpg
import uvloop
from oban import Job, Oban, schema, telemetry, worker

URL = os.environ["POSTROAD_STORE"]
# The fastest of 1 to 16 queues, limits of 100 to 1,000 and pools of 8 to 32. A queue acknowledges its jobs
# with one round trip each, so several queues are faster than one.
QUEUES = int(os.environ.get("PEER_QUEUES", 8))
LIMIT = int(os.environ.get("PEER_LIMIT", 250))
POOL = int(os.environ.get("PEER_POOL", 32))

idle: asyncio.Queue[asyncpg.Connection] = asyncio.Queue()  # cheaper than asyncpg's pool
does_update = sys.argv[1] == "update"


@worker()
class Apply:
    async def process(self, job: Job) -> None:
        if does_update:
            db = await idle.get()
            try:
                await db.execute(
                    "update account set cents = cents + $1 where id = $2",
                    job.args["cents"],
                    job.args["account"],
                )
            finally:
                idle.put_nowait(db)


async def fill(pool: object, count: int) -> None:
    await schema.install(pool)
    await Oban(pool=pool).enqueue_many(
        Apply.new({"payment_id": f"p{n:09}", "account": n % 1000, "cents": 1}, queue=f"q{n % QUEUES}")
        for n in range(count)
    )


async def drain(pool: object, count: int) -> None:
    """The clock stops when the last job's completion has been committed."""
    finished = asyncio.Event()

    def count_down(event: str, details: dict[str, int]) -> None:
        nonlocal count
        count -= details["count"]
        if count <= 0:
            finished.set()

    telemetry.attach("benchmark", ["oban.producer.ack.stop"], count_down)
    for _ in range(POOL if does_update else 0):
        idle.put_nowait(await asyncpg.connect(URL))
    async with Oban(pool=pool, queues={f"q{number}": LIMIT for number in range(QUEUES)}):
        began = time.perf_counter()
        await finished.wait()
        print(time.perf_counter() - began)


async def main(job: str, count: str) -> None:
    size = 1 if job == "fill" else QUEUES + 2
    async with await Oban.create_pool(URL, min_size=size, max_size=size) as pool:
        await (fill if job == "fill" else drain)(pool, int(count))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
