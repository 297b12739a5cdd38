"""FastStream with a hand-written inbox: `python -m benchmarks.peers.faststream_inbox [lists]`.

One statement records the id and updates the row, so a message costs one round trip and one commit.
The event is published afterwards and confirmed, and then the message is acknowledged. Messages run
concurrently, so unlike Postroad it keeps no order, and a crash may duplicate an event. With `lists`,
a whole Kafka batch is one pipeline and one commit, which is the equivalent of a `list[T]` handler.
"""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
import uvloop
from faststream import AckPolicy, FastStream
from pydantic import BaseModel

URL = os.environ["POSTROAD_BROKER"]
# Faster than 1,000 in flight on 16 connections.
IN_FLIGHT = int(os.environ.get("PEER_IN_FLIGHT", 200))
KAFKA_BATCH = int(os.environ.get("PEER_BATCH", 1000))
CONNECTIONS = int(os.environ.get("PEER_CONNECTIONS", 8))

APPLY = """
    with fresh as (insert into inbox values ($1) on conflict do nothing returning id)
    update account set cents = cents + $2 where id = $3 and exists (select from fresh)
"""

EVENTS = "payments.applied"

connections: list[asyncpg.Connection] = []
idle: asyncio.Queue[asyncpg.Connection] = asyncio.Queue()  # cheaper than asyncpg's pool


class Payment(BaseModel):
    payment_id: str
    account: int
    cents: int


def row_of(payment: Payment) -> tuple[str, int, int]:
    return payment.payment_id, payment.cents, payment.account


def event_of(payment: Payment) -> dict[str, int]:
    return {"account": payment.account, "cents": payment.cents}


def on_rabbitmq() -> Any:
    from faststream.rabbit import Channel, ExchangeType, RabbitBroker, RabbitExchange, RabbitQueue

    broker = RabbitBroker(URL, logger=None, default_channel=Channel(prefetch_count=IN_FLIGHT))
    exchange = RabbitExchange("postroad", ExchangeType.TOPIC, durable=True)

    @broker.subscriber(RabbitQueue("postroad.payments", declare=False), no_reply=True)
    async def handle(payment: Payment) -> None:
        db = await idle.get()
        try:
            await db.execute(APPLY, *row_of(payment))
        finally:
            idle.put_nowait(db)
        await broker.publish(event_of(payment), EVENTS, exchange, persist=True)

    return broker


def on_kafka(in_lists: bool) -> Any:
    from faststream.kafka import KafkaBroker  # aiokafka, a little faster here than confluent-kafka

    servers = URL.removeprefix("kafka://")
    broker = KafkaBroker(servers, logger=None, acks="all", enable_idempotence=True, linger_ms=5)

    # Its `max_workers` acknowledges before handling, which loses messages in a crash. A batch does not.
    @broker.subscriber(
        "payments.apply",
        group_id="faststream",
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.NACK_ON_ERROR,
        batch=True,
        max_records=KAFKA_BATCH,
    )
    async def handle(payments: list[Payment]) -> None:
        rows = map(row_of, payments)

        async def apply_rows(db: asyncpg.Connection) -> None:
            for row in rows:
                await db.execute(APPLY, *row)

        if in_lists:
            await connections[0].executemany(APPLY, rows)
        else:
            await asyncio.gather(*map(apply_rows, connections))
        # All at once: publishing between the statements is a third slower.
        confirms = [
            await broker.publish(event_of(each), EVENTS, key=b"%d" % each.account, no_confirm=True)
            for each in payments
        ]
        await asyncio.gather(*confirms)

    return broker


@asynccontextmanager
async def lifespan() -> Any:
    for _ in range(CONNECTIONS):
        connections.append(await asyncpg.connect(os.environ["POSTROAD_STORE"]))
        idle.put_nowait(connections[-1])
    await connections[0].execute("create table inbox (id text primary key)")
    yield


if __name__ == "__main__":
    broker = on_rabbitmq() if URL.startswith("amqp") else on_kafka(in_lists="lists" in sys.argv)
    uvloop.run(FastStream(broker, lifespan=lifespan, logger=None).run())
