"""The tests that every transport must pass, against its real broker. They need pytest.

    class TestMyBroker(TransportConformance):
        @pytest.fixture
        def transport(self):
            return MyTransport(...)

Every test uses its own channel and service names, so all of them can share one broker.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pytest

from postroad.brokers.protocol import CONFIRMED, Consumer, Departure, Interest, Received, Transport
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.types import Kind

TIMEOUT = 60  # Seconds that a test waits for the broker.


class Rig:
    """A transport, with channels and services that no other test has."""

    def __init__(self, transport: Transport, cleanup: ExitStack) -> None:
        self.transport = transport
        self.name = f"t{secrets.token_hex(5)}"
        self.channel = f"{self.name}.main"
        self._cleanup = cleanup
        self.publisher = cleanup.enter_context(closing(transport.publisher()))

    def consumer(self, *interests: Interest, service: str = "service") -> Consumer:
        interests = interests or (Interest(self.channel, "command"),)
        consumer = self.transport.consumer(f"{self.name}-{service}", interests)
        return self._cleanup.enter_context(closing(consumer))

    def envelope(self, id: object, **fields: Any) -> Envelope:
        usual: dict[str, Any] = {"channel": self.channel, "type": "test", "source": "/tests", "body": b"{}"}
        return Envelope(id=str(id), **usual | fields)

    def publish(self, *envelopes: Envelope, kind: Kind = "command") -> list[str]:
        outcomes = self.publisher.publish([Departure(envelope, kind) for envelope in envelopes])
        assert all(outcome.reason for outcome in outcomes if outcome != CONFIRMED)
        return [outcome.status for outcome in outcomes]

    def send(self, *envelopes: Envelope, kind: Kind = "command") -> None:
        assert self.publish(*envelopes, kind=kind) == ["confirmed"] * len(envelopes)


def until(done: Callable[[], object]) -> Iterator[None]:
    """Loop until `done`, and fail if that takes too long."""
    deadline = time.monotonic() + TIMEOUT
    while not done():
        assert time.monotonic() < deadline, f"still waiting after {TIMEOUT} s"
        yield


def take(consumer: Consumer, count: int) -> list[Received]:
    """Receive the next `count` messages, without acknowledging them."""
    taken: list[Received] = []
    for _ in until(lambda: len(taken) >= count):
        taken.extend(consumer.receive(count - len(taken), 0.1))
    return taken


def consume(consumer: Consumer, count: int) -> list[Received]:
    """Receive and acknowledge the next `count` messages. A broker may hold a key's next ones until then."""
    taken: list[Received] = []
    for _ in until(lambda: len(taken) >= count):
        taken.extend(consumer.receive(count - len(taken), 0.1))
        consumer.acknowledge()
    return taken


def ids(messages: Sequence[Received]) -> list[str]:
    return [message.envelope.id for message in messages]


def has_all(messages: Sequence[Received], count: int) -> bool:
    return len(set(ids(messages))) >= count


def first_arrivals(messages: Sequence[Received]) -> dict[str | None, list[str]]:
    """Each key's ids in the order of their first arrival, which is the order that a store keeps."""
    by_key: dict[str | None, list[str]] = {}
    for key, id in dict.fromkeys((message.envelope.key, message.envelope.id) for message in messages):
        by_key.setdefault(key, []).append(id)
    return by_key


def in_order(envelopes: Sequence[Envelope]) -> dict[str | None, list[str]]:
    return first_arrivals([Received(envelope, "carried") for envelope in envelopes])


class TransportConformance:
    """Subclass this under a name that starts with `Test`, and add a fixture named `transport`.

    Attributes:
        too_large: The size in bytes of a body that the broker refuses. None, for a broker without a limit,
            skips the tests of refusals.
        many: How many messages the longest test sends. A slow stand-in for a broker may need fewer.
    """

    too_large: int | None = 17 * 1024 * 1024
    many: int = 2400

    @pytest.fixture
    def large_body(self) -> bytes:
        if self.too_large is None:
            pytest.skip("the broker has no size limit")
        return bytes(self.too_large)

    @pytest.fixture
    def rig(self, transport: Transport) -> Iterator[Rig]:
        with ExitStack() as cleanup:
            yield Rig(transport, cleanup)

    def test_every_attribute_and_header_arrives_as_sent(self, rig: Rig) -> None:
        headers: dict[str, str | int | bool] = {
            "replyto": "some.replies",
            "traceparent": "00-ab-cd-01",
            "X-Tenant": "Zoë",
            "tenant": "a header",
            "priority": "high",
            "empty": "",
            "count": 7,
            "huge": 2**62,
            "flag": False,
            "text": "7",
            "CC": "other",
            "x-death": "no",
            "id": "mine",
            "ce_id": "mine",
            "content-type": "mine",
            "größe €": "a\0b",
            "n" * 255: 1,
        }
        sent = rig.envelope(
            "é" * 127,
            body=b"\x00\xff",
            content_type="application/x-protobuf",
            key="Köln/7",
            version=3,
            correlation_id="conversation",
            causation_id="cause",
            tenant="Müller & Söhne",
            priority=-7,
            headers=headers,
            expires_at=datetime(2001, 2, 3, 4, 5, 6, 789, tzinfo=UTC),  # Only the store acts on expiry.
        )
        consumer = rig.consumer()
        rig.send(sent)
        [received] = take(consumer, 1)
        assert received._replace(raw=None) == Received(sent, "carried", kind="command")
        assert {name: type(value) for name, value in received.envelope.headers.items()} == {
            name: type(value) for name, value in headers.items()
        }

    def test_headers_up_to_the_limit_arrive(self, rig: Rig) -> None:
        consumer = rig.consumer()
        many = rig.envelope(1, key="k", headers={f"h{number}": 1 for number in range(6000)})
        long = rig.envelope(2, key="k", headers={"note": "x" * 65_000})
        rig.send(many, long)
        assert [message.envelope for message in consume(consumer, 2)] == [many, long]

    def test_no_body_an_empty_one_and_json_null_are_told_apart(self, rig: Rig) -> None:
        consumer = rig.consumer()
        sent = [
            rig.envelope(f"{body!r} {content_type}", key="k", body=body, content_type=content_type)
            for body in (None, b"", b"null")
            for content_type in (None, "application/json")
        ]
        rig.send(*sent)
        assert [message.envelope for message in consume(consumer, 6)] == sent

    def test_an_empty_batch_is_fine_and_an_idle_consumer_returns(self, rig: Rig) -> None:
        assert rig.publish() == []
        consumer = rig.consumer()
        assert consumer.receive(10, 0.05) == []
        consumer.acknowledge()

    def test_a_batch_is_not_waited_for(self, rig: Rig) -> None:
        consumer = rig.consumer()
        rig.send(rig.envelope(1))
        began = time.monotonic()
        assert ids(consumer.receive(100, TIMEOUT)) == ["1"]
        assert time.monotonic() - began < TIMEOUT

    def test_a_command_waits_for_its_handler_to_be_declared(self, rig: Rig) -> None:
        commands = [rig.envelope(number, key="k") for number in range(3)]
        assert rig.publish(*commands) == ["later"] * 3
        rig.transport.declare(f"{rig.name}-service", [Interest(rig.channel, "command")])
        for _ in until(lambda: rig.publish(*commands) == ["confirmed"] * 3):
            time.sleep(0.1)
        assert ids(consume(rig.consumer(), 3)) == ["0", "1", "2"]

    def test_messages_without_a_key_do_not_hold_each_other_back(self, rig: Rig) -> None:
        consumer = rig.consumer()
        unhandled = rig.envelope(1, channel=f"{rig.name}.other")
        assert rig.publish(unhandled, rig.envelope(2)) == ["later", "confirmed"]
        assert ids(take(consumer, 1)) == ["2"]

    def test_declaring_adds_to_the_earlier_interests(self, rig: Rig) -> None:
        interests = Interest(rig.channel, "command"), Interest(f"{rig.name}.other", "event")
        for interest in interests:
            rig.transport.declare(f"{rig.name}-service", [interest])
        for _ in until(lambda: rig.publish(rig.envelope(1)) == ["confirmed"]):
            time.sleep(0.1)
        assert ids(take(rig.consumer(*interests), 1)) == ["1"]

    def test_an_event_needs_no_subscriber(self, rig: Rig) -> None:
        rig.send(rig.envelope(1), kind="event")

    def test_each_service_gets_an_event_once(self, rig: Rig) -> None:
        exact, pattern = Interest(rig.channel, "event"), Interest(f"{rig.name}.*", "event")
        consumers = [rig.consumer(exact, service="a"), rig.consumer(exact, pattern, service="b")]
        rig.send(rig.envelope(1, key="k"), rig.envelope(2, key="k"), kind="event")
        for consumer in consumers:
            assert ids(consume(consumer, 2)) == ["1", "2"]

    def test_patterns_take_matching_channels_even_new_ones(self, rig: Rig) -> None:
        one_word = rig.consumer(Interest(f"{rig.name}.*", "event"), service="a")
        any_words = rig.consumer(Interest(f"{rig.name}.#", "event"), service="b")
        channels = [f"{rig.name}x.a", rig.name, f"{rig.name}.a.b", f"{rig.name}.a"]
        rig.send(*(rig.envelope(name, channel=name) for name in channels), kind="event")
        assert sorted(ids(take(any_words, 3))) == sorted(channels[1:])
        assert ids(take(one_word, 1)) == channels[3:]
        assert one_word.receive(10, 0.2) == any_words.receive(10, 0.2) == []

    def test_a_pattern_for_events_takes_no_command(self, rig: Rig) -> None:
        auditor = rig.consumer(Interest(f"{rig.name}.#", "event"), service="auditor")
        assert rig.publish(rig.envelope("early")) == ["later"]
        handler = rig.consumer()
        rig.send(rig.envelope("command", key="k"))
        rig.send(rig.envelope("document", key="k"), kind="document")
        rig.send(rig.envelope("event", key="k"), kind="event")
        assert ids(consume(handler, 2)) == ["command", "document"]
        assert ids(take(auditor, 1)) == ["event"]

    def test_a_message_that_must_wait_holds_back_its_own_key_only(self, rig: Rig) -> None:
        consumer = rig.consumer()
        unhandled = rig.envelope(1, key="a", channel=f"{rig.name}.other")
        statuses = rig.publish(unhandled, rig.envelope(2, key="a"), rig.envelope(3, key="b"))
        assert statuses == ["later", "later", "confirmed"]
        rig.send(rig.envelope(4, key="a"))
        assert first_arrivals(consume(consumer, 2)) == {"a": ["4"], "b": ["3"]}

    def test_a_message_too_large_holds_back_its_own_key_only(self, rig: Rig, large_body: bytes) -> None:
        consumer = rig.consumer()
        large = rig.envelope("large", key="a", body=large_body)
        others = [rig.envelope(number, key=f"k{number % 50}") for number in range(100)]
        statuses = rig.publish(large, rig.envelope("behind", key="a"), *others)
        assert statuses == ["undeliverable", "later"] + ["confirmed"] * 100
        taken: list[Received] = []
        for _ in until(partial(has_all, taken, 100)):
            taken.extend(consumer.receive(100, 0.1))
            consumer.acknowledge()
        assert first_arrivals(taken) == in_order(others)

    def test_a_refusal_in_the_middle_of_a_busy_key_leaves_no_gap(self, rig: Rig, large_body: bytes) -> None:
        consumer = rig.consumer()
        sent = [rig.envelope(number, key="k") for number in range(200)]
        large = rig.envelope("large", key="k", body=large_body)
        statuses = rig.publish(*sent[:20], large, *sent[20:])
        assert statuses == ["confirmed"] * 20 + ["undeliverable"] + ["later"] * 180
        rig.send(rig.envelope("end", key="k"))
        taken: list[Received] = []
        for _ in until(lambda: "end" in ids(taken)):
            taken.extend(consumer.receive(100, 0.1))
            consumer.acknowledge()
        assert first_arrivals(taken) == {"k": [*map(str, range(20)), "end"]}

    def test_a_consumer_is_drained_only_once_it_has_had_everything(self, rig: Rig) -> None:
        rig.transport.declare(f"{rig.name}-service", [Interest(rig.channel, "command")])
        rig.send(*(rig.envelope(number) for number in range(30)))
        consumer = rig.consumer()
        taken: list[Received] = []
        for _ in until(consumer.is_drained):
            taken.extend(consumer.receive(7, 0.05))
        assert len(taken) == 30

    def test_only_what_is_acknowledged_is_gone(self, rig: Rig) -> None:
        first = rig.consumer()
        rig.send(*(rig.envelope(number, key="k") for number in range(6)))
        assert ids(consume(first, 2)) == ["0", "1"]
        assert ids(take(first, 1)) == ["2"]
        first.close()
        assert ids(consume(rig.consumer(), 4)) == ["2", "3", "4", "5"]

    def test_workers_that_come_and_go_keep_every_key_in_order(self, rig: Rig) -> None:
        workers = [rig.consumer(), rig.consumer()]
        sent = [rig.envelope(number, key=f"k{number % 40}") for number in range(self.many)]
        rig.send(*sent)
        stored: list[Received] = []
        for goal in (self.many // 4, self.many // 2, self.many):
            for _ in until(partial(has_all, stored, goal)):
                for worker in workers:
                    stored.extend(worker.receive(70, 0.02))
                    worker.acknowledge()
            workers[0].receive(70, 0.02)  # This batch is never stored or acknowledged.
            workers.pop(0).close()
            workers.append(rig.consumer())
        assert first_arrivals(stored) == in_order(sent)

    def test_a_worker_joins_and_leaves_while_another_holds_a_batch(self, rig: Rig) -> None:
        holder = rig.consumer()
        sent = [rig.envelope(number, key=f"k{number % 20}") for number in range(200)]
        rig.send(*sent)
        held = take(holder, 10)
        visitor = rig.consumer()
        stored: list[Received] = []
        leave_at = time.monotonic() + 2.5
        for _ in until(lambda: time.monotonic() > leave_at):
            stored.extend(visitor.receive(100, 0.1))
            visitor.acknowledge()
        visitor.close()
        stored.extend(held)
        holder.acknowledge()
        for _ in until(partial(has_all, stored, 200)):
            stored.extend(holder.receive(100, 0.1))
            holder.acknowledge()
        assert first_arrivals(stored) == in_order(sent)
