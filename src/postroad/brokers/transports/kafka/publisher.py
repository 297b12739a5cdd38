"""An idempotent producer that waits for every replica, and partitions as the Java client does."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from postroad.brokers import wire
from postroad.brokers.protocol import (
    CONFIRMED,
    BrokerError,
    BrokerUnavailable,
    Departure,
    Interest,
    Outcome,
    Routes,
)
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.topics import Topics, name_problem
from postroad.brokers.transports.ordering import BatchRefusal, Stream, publish_in_key_order, stream_of

# The broker refuses a whole record batch with one of these, even if only one record is at fault.
PERMANENT_ERRORS = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_MSG,
    KafkaError.TOPIC_EXCEPTION,
)
# With one request in flight and no message timing out by itself, nothing can pass a refused record.
# The last two settings have two names each, and the URL may use either.
GAPLESS = {
    "enable.gapless.guarantee": True,
    **dict.fromkeys(("max.in.flight", "max.in.flight.requests.per.connection"), 1),
    **dict.fromkeys(("message.timeout.ms", "delivery.timeout.ms"), 0),
}
FLUSH_STEP = 0.05  # Seconds between checks for a refusal.
GAPLESS_BACKOFF = 10.0  # Seconds after a failure, because a topic with a small limit may refuse every batch.


class KafkaPublisher:
    def __init__(self, settings: Settings, routes: Routes) -> None:
        self._topics = Topics(settings, routes)
        self._health = Health(settings)
        self._producer = settings.producer(Producer, self._health.on_error)
        self._gapless = _GaplessProducer(settings, self._topics)
        self._confirmed_at = 0.0  # on the monotonic clock
        self.set_time(time.time(), time.monotonic())
        self._existing = set(self._health.topics(self._producer, self._serve_callbacks))

    def set_time(self, now: float, asked_at: float) -> None:
        """The store read its clock at some moment since `asked_at`, so these bound its time from now on."""
        self._epoch, self._latest_epoch = now - time.monotonic(), now - asked_at

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        streams = {stream_of(message) for message in batch}
        try:
            missing = {stream: why for stream in streams if (why := self._check_topic(Interest(*stream)))}
            # Across topics, a key's next message must wait for the confirm. `merging` relies on that.
            return publish_in_key_order(
                batch, partial(self._send, missing), self._send_gapless, spans_channels=False
            )
        except KafkaException as failure:
            raise self._health.explain(failure.args[0]) from None
        except SystemError as failure:  # A fatal error, if a delivery report came right after it.
            raise BrokerUnavailable(f"Kafka's producer failed: {failure.__cause__}") from None

    def close(self) -> None:
        _close(self._producer)
        self._gapless.close()

    def _serve_callbacks(self) -> None:
        self._producer.poll(0)

    def _check_topic(self, channel: Interest) -> Outcome | None:
        """Return the outcome for a channel that has no topic, which librdkafka would take 30 s to report."""
        topic = self._topics.topic_of(channel.channel)
        if topic in self._existing:
            return None
        if problem := name_problem(topic):
            return Outcome("undeliverable", problem)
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

    def _send(
        self, missing: dict[Stream, Outcome], messages: Sequence[Departure]
    ) -> list[Outcome | BatchRefusal]:
        errors: dict[int, KafkaError | None] = {}

        def report(index: int, error: KafkaError | None, record: Message) -> None:
            # A success without an offset is librdkafka's guess, made because a later request succeeded. It
            # can be wrong: a partition that is new to this producer may refuse one request and take the next.
            if error is not None or record.offset() is not None:
                errors[index] = error

        refusals = [missing.get(stream_of(message)) for message in messages]
        unanswered = [index for index, refusal in enumerate(refusals) if refusal is None]
        while unanswered:
            timestamp = self._next_timestamp()
            for index in unanswered:
                try:
                    _produce(self._producer, self._topics, messages[index], timestamp, partial(report, index))
                except KafkaException as failure:
                    errors[index] = failure.args[0]
            self._producer.flush()  # `message.timeout.ms` limits this wait.
            self._confirmed_at = time.monotonic()
            self._health.check()
            if errors.keys().isdisjoint(unanswered):
                raise BrokerUnavailable(
                    "Kafka confirmed records without an offset, so they may not be written"
                )
            unanswered = [index for index in unanswered if index not in errors]
        return [refusal or self._outcome(errors[index]) for index, refusal in enumerate(refusals)]

    def _send_gapless(self, messages: Sequence[Departure]) -> bool:
        is_sent = self._gapless.send(messages, self._next_timestamp())
        self._confirmed_at = time.monotonic()
        return is_sent

    def _next_timestamp(self) -> int:
        """A record's timestamp has milliseconds, and must be higher than all that preceded the last confirm.

        Another relay may know the store's time better. So this waits until the confirm is certainly past.
        """
        confirmed = int((self._latest_epoch + self._confirmed_at) * 1000)
        while (now := (self._epoch + time.monotonic()) * 1000) < confirmed + 1:
            time.sleep((confirmed + 1 - now) / 1000)
        return int(now)

    def _outcome(self, error: KafkaError | None) -> Outcome | BatchRefusal:
        if error is None:
            return CONFIRMED
        if error.code() in PERMANENT_ERRORS:
            return BatchRefusal(Outcome("undeliverable", error.str()))
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return Outcome("later", error.str())
        raise self._health.explain(error)


class _GaplessProducer:
    """A second producer, which fails at its first refusal instead of going on and leaving a gap."""

    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._settings = settings
        self._topics = topics
        self._producer: Producer | None = None
        self._backoff_until = 0.0

    def send(self, messages: Sequence[Departure], timestamp: int) -> bool:
        if time.monotonic() < self._backoff_until:
            return False
        if self._producer is None:
            self._producer = self._settings.producer(Producer, lambda _: None, GAPLESS)
        errors: list[KafkaError | None] = []
        # A fatal error may come out of the client as a SystemError.
        with suppress(KafkaException, SystemError):
            for message in messages:
                _produce(
                    self._producer, self._topics, message, timestamp, lambda error, _: errors.append(error)
                )
            # Flush in short steps. The records behind a refused one never complete, so one flush would hang.
            deadline = time.monotonic() + self._settings.timeout
            while self._producer.flush(FLUSH_STEP) and not any(errors) and time.monotonic() < deadline:
                pass
        if len(errors) == len(messages) and not any(errors):
            return True
        self.close()
        self._backoff_until = time.monotonic() + GAPLESS_BACKOFF
        return False

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            _close(producer)


def _produce(
    producer: Producer, topics: Topics, message: Departure, timestamp: int, report: Callable[..., None]
) -> None:
    envelope, kind = message
    headers = wire.headers_of(envelope, kind, "ce_")
    if envelope.content_type:
        headers["content-type"] = envelope.content_type
    topic = topics.topic_of(envelope.channel)
    producer.produce(
        topic,
        envelope.body,
        envelope.key,
        headers=[*headers.items()],
        timestamp=timestamp,
        on_delivery=report,
    )


def _close(producer: Producer) -> None:
    with suppress(RuntimeError, KafkaException, SystemError):  # RuntimeError means that it is closed already.
        producer.purge()  # Otherwise closing would wait for undelivered records.
        producer.close()
