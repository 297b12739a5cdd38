"""An idempotent producer that waits for every replica, and partitions as the Java client does."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Producer

from postroad.brokers import wire
from postroad.brokers.kafka.health import Health
from postroad.brokers.kafka.settings import Settings
from postroad.brokers.kafka.topics import Topics, fault_in_name
from postroad.brokers.ordering import Suspect, publish_in_key_order
from postroad.brokers.protocol import CONFIRMED, BrokerError, BrokerUnavailable, Departure, Interest, Outcome

# The broker refuses a whole record batch for one record in it.
NEVER = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
    KafkaError.TOPIC_EXCEPTION,
)


class KafkaPublisher:
    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._topics = topics
        self._health = Health(settings)
        self._producer = settings.producer(Producer, self._health.on_error)
        self._existing = self._health.topics(self._producer, self._serve_callbacks)

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        channels = {Interest(envelope.channel, kind) for envelope, kind in batch}
        missing = {channel: why for channel in channels if (why := self._find(channel))}
        try:
            return publish_in_key_order(batch, partial(self._send, missing))
        except KafkaException as failure:
            raise self._health.explain(failure.args[0]) from None

    def close(self) -> None:
        with suppress(RuntimeError, KafkaException):  # the first if it is closed already
            self._producer.purge()  # or closing would wait to deliver
            self._producer.close()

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

    def _send(self, missing: dict[Interest, Outcome], wave: Sequence[Departure]) -> list[Outcome | Suspect]:
        errors: dict[int, KafkaError | None] = {}

        def report(index: int, error: KafkaError | None, _: object) -> None:
            errors[index] = error

        refusals = [missing.get(Interest(envelope.channel, kind)) for envelope, kind in wave]
        for index, message in enumerate(wave):
            if refusals[index] is None:
                try:
                    self._produce(message, partial(report, index))
                except KafkaException as failure:
                    errors[index] = failure.args[0]
        self._producer.flush()  # ends by message.timeout.ms
        self._health.check()
        return [refusal or self._outcome(errors[index]) for index, refusal in enumerate(refusals)]

    def _produce(self, message: Departure, report: partial[None]) -> None:
        envelope, kind = message
        headers = wire.headers_of(envelope, kind, "ce_")
        if envelope.content_type:
            headers["content-type"] = envelope.content_type
        topic = self._topics.topic_of(envelope.channel)
        self._producer.produce(
            topic, envelope.body, envelope.key, headers=[*headers.items()], on_delivery=report
        )

    def _outcome(self, error: KafkaError | None) -> Outcome | Suspect:
        if error is None:
            return CONFIRMED
        if error.code() in NEVER:
            return Suspect(Outcome("undeliverable", error.str()))
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return Outcome("later", error.str())
        raise self._health.explain(error)
