"""An idempotent producer that waits for every replica, and partitions as the Java client does."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Producer

from postroad.brokers import wire
from postroad.brokers.kafka.health import Health
from postroad.brokers.kafka.settings import Settings
from postroad.brokers.kafka.topics import Topics, fault_in_name
from postroad.brokers.ordering import Suspect, Way, publish_in_key_order, way_of
from postroad.brokers.protocol import CONFIRMED, BrokerError, BrokerUnavailable, Departure, Interest, Outcome

# The broker refuses a whole record batch for one record in it.
NEVER = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
    KafkaError.TOPIC_EXCEPTION,
)
# With one request in flight and no message timing out by itself, nothing can pass a refused record.
GAPLESS = {"enable.gapless.guarantee": True, "max.in.flight": 1, "message.timeout.ms": 0}
TRAINS_SPELL = 0.05
TRAINS_REST = 10.0  # seconds after a failure, as a topic with a small limit may refuse every train


class KafkaPublisher:
    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._topics = topics
        self._health = Health(settings)
        self._producer = settings.producer(Producer, self._health.on_error)
        self._trains = _Trains(settings, topics)
        self._existing = set(self._health.topics(self._producer, self._serve_callbacks))

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        ways = {way_of(message) for message in batch}
        missing = {way: why for way in ways if (why := self._find(Interest(*way)))}
        try:
            return publish_in_key_order(batch, partial(self._send, missing), self._trains.send)
        except KafkaException as failure:
            raise self._health.explain(failure.args[0]) from None

    def close(self) -> None:
        _close(self._producer)
        self._trains.close()

    def _serve_callbacks(self) -> None:
        self._producer.poll(0)

    def _find(self, channel: Interest) -> Outcome | None:
        """Why nothing can be published on this channel, if so. librdkafka would take 30 s to say."""
        topic = self._topics.topic_of(channel.channel)
        if topic in self._existing:
            return None
        if fault := fault_in_name(topic):
            return Outcome("undeliverable", fault)
        if channel.kind == "event" and self._topics.may_create(channel.channel):
            try:
                self._topics.declare([channel])
            except BrokerUnavailable:
                raise
            except BrokerError as refusal:
                return Outcome("later", str(refusal))
        if topic not in self._health.topics(self._producer, self._serve_callbacks, topic):
            return Outcome("later", f"there is no topic {topic!r} yet: start the service that handles it")
        self._existing.add(topic)
        return None

    def _send(self, missing: dict[Way, Outcome], wave: Sequence[Departure]) -> list[Outcome | Suspect]:
        errors: dict[int, KafkaError | None] = {}

        def report(index: int, error: KafkaError | None, _: object) -> None:
            errors[index] = error

        refusals = [missing.get(way_of(message)) for message in wave]
        for index, message in enumerate(wave):
            if refusals[index] is None:
                try:
                    _produce(self._producer, self._topics, message, partial(report, index))
                except KafkaException as failure:
                    errors[index] = failure.args[0]
        self._producer.flush()  # ends by message.timeout.ms
        self._health.check()
        return [refusal or self._outcome(errors[index]) for index, refusal in enumerate(refusals)]

    def _outcome(self, error: KafkaError | None) -> Outcome | Suspect:
        if error is None:
            return CONFIRMED
        if error.code() in NEVER:
            return Suspect(Outcome("undeliverable", error.str()))
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return Outcome("later", error.str())
        raise self._health.explain(error)


class _Trains:
    """A second producer, which stops for good at its first refusal instead of going on past the gap."""

    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._settings = settings
        self._topics = topics
        self._producer: Producer | None = None
        self._resting_until = 0.0

    def send(self, train: Sequence[Departure]) -> bool:
        if time.monotonic() < self._resting_until:
            return False
        if self._producer is None:
            self._producer = self._settings.producer(Producer, lambda _: None, GAPLESS)
        errors: list[KafkaError | None] = []
        # A fatal error may come out of the client as a SystemError.
        with suppress(KafkaException, SystemError):
            for message in train:
                _produce(self._producer, self._topics, message, lambda error, _: errors.append(error))
            # In spells, since what is behind a refusal never ends, and one flush would wait for it.
            deadline = time.monotonic() + self._settings.timeout
            while self._producer.flush(TRAINS_SPELL) and not any(errors) and time.monotonic() < deadline:
                pass
        if len(errors) == len(train) and not any(errors):
            return True
        self.close()
        self._resting_until = time.monotonic() + TRAINS_REST
        return False

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            _close(producer)


def _produce(producer: Producer, topics: Topics, message: Departure, report: Callable[..., None]) -> None:
    envelope, kind = message
    headers = wire.headers_of(envelope, kind, "ce_")
    if envelope.content_type:
        headers["content-type"] = envelope.content_type
    topic = topics.topic_of(envelope.channel)
    producer.produce(topic, envelope.body, envelope.key, headers=[*headers.items()], on_delivery=report)


def _close(producer: Producer) -> None:
    with suppress(RuntimeError, KafkaException, SystemError):  # the first if it is closed already
        producer.purge()  # or closing would wait to deliver
        producer.close()
