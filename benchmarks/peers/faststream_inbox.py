"""FastStream with a hand-written inbox: `python -m benchmarks.peers.faststream_inbox`, until SIGTERM.

One statement records the id and updates the row, so a message costs one round trip and one commit.
The event is published afterwards and confirmed, and then the message is acknowledged. Messages run
side by side, so unlike Postroad it keeps no order, and a crash may repeat an event.
"""

import asyncio
import os
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
import uvloop
from faststream import AckPolicy, FastStream
from pydantic import BaseModel

URL = os.environ["POSTROAD_BROKER"]
# Faster than 1,000 in flight on 16 connections.
IN_FLIGHT = int(os.environ.get("PEER_IN_FLIGHT", 200))
CONNECTIONS = int(os.environ.get("PEER_CONNECTIONS", 8))

APPLY = """
    with fresh as (insert into inbox values ($1) on conflict do nothing returning id)
    update account set cents = cents + $2 where id = $3 and exists (select from fresh)
"""

pool: asyncpg.Pool


class Payment(BaseModel):
    payment_id: str
    account: int
    cents: int


async def apply(payment: Payment) -> dict[str, int]:
    await pool.execute(APPLY, payment.payment_id, payment.cents, payment.account)
    return {"account": payment.account, "cents": payment.cents}


def on_rabbitmq() -> Any:
    from faststream.rabbit import Channel, ExchangeType, RabbitBroker, RabbitExchange, RabbitQueue

    broker = RabbitBroker(URL, logger=None, default_channel=Channel(prefetch_count=IN_FLIGHT))
    exchange = RabbitExchange("postroad", ExchangeType.TOPIC, durable=True)

    @broker.subscriber(RabbitQueue("postroad.payments", declare=False), no_reply=True)
    async def handle(payment: Payment) -> None:
        await broker.publish(await apply(payment), "payments.applied", exchange, persist=True)

    return broker


def on_kafka() -> Any:
    from faststream.confluent import KafkaBroker

    broker = KafkaBroker(URL.removeprefix("kafka://"), logger=None, acks="all", enable_idempotence=True)

    # Its `max_workers` acknowledges before handling, which loses messages in a crash. A batch does not.
    @broker.subscriber(
        "payments.apply",
        group_id="faststream",
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.NACK_ON_ERROR,
        batch=True,
        max_records=IN_FLIGHT,
    )
    async def handle(payments: list[Payment]) -> None:
        async def one(payment: Payment) -> None:
            await broker.publish(await apply(payment), "payments.applied", key=str(payment.account).encode())

        await asyncio.gather(*map(one, payments))

    return broker


async def leave_as_it_is(_: asyncpg.Connection) -> None:
    """Spares the pool's reset, a round trip for each message."""


@asynccontextmanager
async def lifespan() -> Any:
    global pool
    url = os.environ["POSTROAD_STORE"]
    async with asyncpg.create_pool(
        url, min_size=CONNECTIONS, max_size=CONNECTIONS, reset=leave_as_it_is
    ) as pool:
        await pool.execute("create table inbox (id text primary key)")
        yield


if __name__ == "__main__":
    uvloop.run(
        FastStream(
            on_rabbitmq() if URL.startswith("amqp") else on_kafka(), lifespan=lifespan, logger=None
        ).run()
    )
