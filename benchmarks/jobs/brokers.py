"""Broker in, update a PostgreSQL row, event out to the broker, beside FastStream with an inbox.

Each round has a new broker with the commands already in it. The clock runs from the first row
updated until every event is on the broker. The events are read and checked afterwards.
"""

import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

from servers.schema_registry import SchemaRegistry

from benchmarks.apps.payments import CHANNELS, ApplyPayment, PaymentApplied, payments
from benchmarks.job import Job, Result, Target, expect
from benchmarks.lab import Database, Lab
from benchmarks.profiling import by_function, by_process
from benchmarks.running import Run, peer_command, running
from postroad import Envelope
from postroad.brokers import CONFIRMED, Departure, Interest, Transport, open_transport
from postroad.codecs import Avro, CodecFactory, json_codec

EVENTS = Interest("payments.applied", "event")
TIMEOUT = 300

System = Callable[[Database, str], AbstractContextManager[Run]]


def postroad(bus: str, database: Database, url: str, registry: str = "") -> AbstractContextManager[Run]:
    return running(f"payments:{bus}", database, POSTROAD_BROKER=url, PAYMENTS_SCHEMA_REGISTRY=registry)


@contextmanager
def faststream(mode: str, database: Database, url: str) -> Iterator[Run]:
    environment = database.environment(POSTROAD_BROKER=url)
    command = peer_command("faststream_inbox", mode)
    with subprocess.Popen(command, env=environment, text=True) as process:
        try:
            yield Run(process)
        finally:
            process.terminate()


def fill(transport: Transport, count: int, codecs: CodecFactory, channels: Sequence[str]) -> None:
    """Each account's payments go to the channels in turn."""
    transport.declare("payments", [Interest(each, "command") for each in channels])
    transport.declare("ledger", [EVENTS])
    codec = codecs(ApplyPayment)
    commands = [
        Envelope(
            id=payment.payment_id,
            channel=channels[number // 1000 % len(channels)],
            type=CHANNELS[0],
            source="shop",
            key=str(payment.account),
            body=codec.encode(payment),
            content_type=codec.content_type,
        )
        for number, payment in enumerate(payments(count))
    ]
    with closing(transport.publisher()) as publisher:
        for first in range(0, count, 1000):
            batch = [Departure(envelope, "command") for envelope in commands[first : first + 1000]]
            expect(set(publisher.publish(batch)), {CONFIRMED}, "commands published")


@contextmanager
def event_counter(url: str) -> Iterator[Callable[[], int]]:
    """Asks the broker for its count, because consuming the events would take CPU from the measurement."""
    if url.startswith("amqp"):
        import pika

        with pika.BlockingConnection(pika.URLParameters(url)) as connection:
            channel = connection.channel()
            yield lambda: channel.queue_declare("postroad.ledger", passive=True).method.message_count
    else:
        from confluent_kafka import Consumer, TopicPartition

        settings = {"bootstrap.servers": url.removeprefix("kafka://"), "group.id": "counter"}
        with closing(Consumer(settings)) as client:
            topic = client.list_topics(EVENTS.channel).topics[EVENTS.channel]
            parts = [TopicPartition(EVENTS.channel, number) for number in topic.partitions]
            yield lambda: sum(client.get_watermark_offsets(part)[1] for part in parts)


def time_when(count: Callable[[], int], goal: int) -> float:
    """Polls rarely while the goal is far off, because each poll takes CPU from the measurement."""
    began = time.monotonic()
    while (reached := count()) < goal:
        spent = time.monotonic() - began
        expect(spent < TIMEOUT, True, "progress in time")
        time.sleep(max(0.01, min(spent, 1) * (1 - reached / goal) / 2) if reached else 0.01)
    return time.monotonic()


def check_events(transport: Transport, count: int, codecs: CodecFactory) -> None:
    decode = codecs(PaymentApplied).decode
    credited: Counter[int] = Counter()
    with closing(transport.consumer("ledger", [EVENTS])) as consumer:
        while (batch := consumer.receive(1000, 0.2)) or not consumer.is_drained():
            credited.update(decode(received.envelope.body).account for received in batch)
            consumer.acknowledge()
    expect(credited == Counter(payment.account for payment in payments(count)), True, "one event a payment")


def round_of(
    system: System, broker: str, count: int, codecs: CodecFactory = json_codec, topics: int = 1
) -> Callable[[Lab], Result]:
    def measure(lab: Lab) -> Result:
        total = lab.scaled(count)
        with lab.broker(broker) as url, lab.database("postgres") as database:
            transport = open_transport(url)
            fill(transport, total, codecs, CHANNELS[:topics])
            database.checkpoint()
            before = database.commits()
            with event_counter(url) as events, by_function(database, total), system(database, url) as run:
                began = time_when(lambda: database.value("select sum(cents) from account"), 1)
                with by_process(database, run.process.pid, total):
                    seconds = time_when(events, total) - began
            commits = database.commits() - before
            expect(database.value("select sum(cents) from account"), total, "cents credited")
            check_events(transport, total, codecs)
        return Result(total / seconds, 1000 * commits / total)

    return measure


def round_in_avro(bus: str, count: int) -> Callable[[Lab], Result]:
    def measure(lab: Lab) -> Result:
        with SchemaRegistry() as registry:
            system = partial(postroad, bus, registry=registry.url)
            return round_of(system, "kafka", count, Avro(registry.url))(lab)

    return measure


JOBS = [
    Job(
        "rabbitmq",
        "RabbitMQ in, update a PostgreSQL row, event out",
        "messages/s",
        {
            "Postroad": round_of(partial(postroad, "with_asyncpg"), "rabbitmq", 10_000),
            "Postroad, batch=1000": round_of(partial(postroad, "batched_asyncpg"), "rabbitmq", 20_000),
            "FastStream": round_of(partial(faststream, "singly"), "rabbitmq", 10_000),
        },
        [
            Target("Postroad", "FastStream", at_least=1.5),
            Target("Postroad, batch=1000", "FastStream", at_least=4),
        ],
    ),
    Job(
        "kafka",
        "Kafka in, update a PostgreSQL row, event out",
        "messages/s",
        {
            "Postroad": round_of(partial(postroad, "with_asyncpg"), "kafka", 15_000),
            "Postroad, batch=1000": round_of(partial(postroad, "batched_asyncpg"), "kafka", 30_000),
            "FastStream": round_of(partial(faststream, "singly"), "kafka", 30_000),
            "Postroad, lists": round_of(partial(postroad, "in_lists"), "kafka", 30_000),
            "FastStream, lists": round_of(partial(faststream, "lists"), "kafka", 30_000),
        },
        [
            Target("Postroad", "FastStream"),
            Target("Postroad, batch=1000", "FastStream", at_least=1.1),
            Target("Postroad, lists", "FastStream, lists", at_least=1.5),
        ],
    ),
    Job(
        "two-topics",
        "Kafka in, update a PostgreSQL row, event out, from one topic and from two that are merged",
        "messages/s",
        {
            "One": round_of(partial(postroad, "with_asyncpg"), "kafka", 15_000),
            "Two": round_of(partial(postroad, "on_two"), "kafka", 15_000, topics=2),
            "One, lists": round_of(partial(postroad, "in_lists"), "kafka", 30_000),
            "Two, lists": round_of(partial(postroad, "lists_on_two"), "kafka", 30_000, topics=2),
        },
        [Target("Two", "One", at_least=0.9), Target("Two, lists", "One, lists", at_least=0.9)],
    ),
    Job(
        "avro",
        "Kafka in, update a PostgreSQL row, event out, in Avro and in JSON",
        "messages/s",
        {
            "JSON": round_of(partial(postroad, "with_asyncpg"), "kafka", 15_000),
            "Avro": round_in_avro("with_asyncpg", 15_000),
            "JSON, lists": round_of(partial(postroad, "in_lists"), "kafka", 30_000),
            "Avro, lists": round_in_avro("in_lists", 30_000),
        },
        [Target("Avro", "JSON", at_least=0.5), Target("Avro, lists", "JSON, lists", at_least=0.5)],
    ),
]
