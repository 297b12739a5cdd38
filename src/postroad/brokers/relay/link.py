"""A worker's publishing connection to one broker.

It is a `Source`, although it brings no messages in, because a source gets a thread and a health report.
The thread reconnects, so the relay never waits for a connection attempt.
"""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from postroad.brokers.checked import CheckedPublisher, TransportBug, call
from postroad.brokers.protocol import BrokerError, Departure, Interest, Outcome, Transport
from postroad.brokers.routing import INTERNAL_CHANNELS
from postroad.core.backoff import backoff
from postroad.core.errors import DeclarationError, PostroadError, StoreError
from postroad.core.messages.outgoing import REPLY_TO
from postroad.core.messages.topics import REPLY_CHANNELS
from postroad.sending.intake import Intake
from postroad.stores.protocol import Store
from postroad.telemetry.logs import log

# Long enough for a distant broker to create a queue. A silent one must not keep a worker from starting.
_DECLARE_TIMEOUT = 30.0
_TICK = 0.1  # How soon the thread notices that the connection was lost.
_TICKS_BETWEEN_SWEEPS = 50  # Commands that missed the relay are rare, so one query in 5 s is enough.
_CLOCK_READINGS, _SLOW_READING = 5, 0.01  # A slow reading of the store's clock makes the publisher wait.


class BrokerLink:
    def __init__(
        self, broker: str, transport: Transport, service: str, interests: Sequence[Interest]
    ) -> None:
        self.broker = broker
        self.name = f"relay to {broker}"
        self.transport = transport
        self.service = service
        self.interests = interests
        self.intake_has_tried = threading.Event()
        self.intake_problem: str | None = None
        # These are safe to declare at any time. They depend on no other system's queues, and they match no
        # command that the relay may be about to publish.
        self._events_and_replies = [
            each
            for each in interests
            if each.channel.startswith(INTERNAL_CHANNELS)
            or (each.kind == "event" and each.channel not in transport.routes)
        ]
        self._shard_reply_channels = {
            channel: transport.shard.reply_channel(channel)
            for channel, _ in interests
            if transport.shard and channel.startswith(REPLY_CHANNELS)
        }
        self._publisher: CheckedPublisher | None = None
        self._bug: str | None = None  # It outlasts a reconnection, until a batch has been published.
        self._withdrawn: set[str] = set()
        self._lock = threading.Lock()

    def prepare(self) -> None:
        """A broker may drop an event that no queue takes, so the queue must exist before we are ready."""
        self.transport.check()

        def declare() -> None:
            with suppress(PostroadError):  # Intake will get the same error, and report it.
                call(self.transport, "declare", self.service, self._events_and_replies)

        if self.transport.declares_before_ready:
            declaring = threading.Thread(target=declare, name="postroad-declare", daemon=True)
            declaring.start()
            declaring.join(_DECLARE_TIMEOUT)

    def consumer_name(self, store: Store) -> str:
        shard = self.transport.shard
        return (
            shard.consumer_name(self.service, store.registry.shard_token(self.service))
            if shard
            else self.service
        )

    @property
    def is_up(self) -> bool:
        return self._publisher is not None

    def publish(self, store: Store, batch: Sequence[Departure]) -> list[Outcome] | None:
        """Return None if there is no connection. After a `BrokerError`, any of them may have arrived."""
        if self._shard_reply_channels:
            batch = [self._with_shard_reply_channel(message) for message in batch]
        with self._lock:
            if self._publisher is None:
                return None
            try:
                self._withdraw(store, {envelope.channel for envelope, kind in batch if kind != "event"})
                if self.transport.stamps_records:
                    self._publisher.set_time(*_read_clock(store))
                outcomes, self._bug = self._publisher.publish(batch), None
                return outcomes
            except BrokerError as error:
                self._bug = str(error) if isinstance(error, TransportBug) else None
                log.warning("%s: %s; connecting again", self.name, error)
                self._disconnect()
                raise

    def _with_shard_reply_channel(self, message: Departure) -> Departure:
        envelope, kind = message
        if channel := self._shard_reply_channels.get(str(envelope.headers.get(REPLY_TO))):
            envelope = msgspec.structs.replace(envelope, headers={**envelope.headers, REPLY_TO: channel})
        return Departure(envelope, kind)

    def _withdraw(self, store: Store, channels: set[str]) -> None:
        """A command whose handler has left this service must no longer be routed to the service's queue."""
        if unseen := channels - self._withdrawn:
            if abandoned := store.relays.abandoned(list(unseen)):
                call(self.transport, "withdraw", self.service, abandoned)
            self._withdrawn.update(abandoned)

    def serve(self, intake: Intake) -> None:
        intake.is_idle = True  # Unpublished messages are in the store, where `--until-idle` sees them.
        # Intake declares the reply channels. A request that left before that could lose its reply.
        while not self.intake_has_tried.wait(_TICK) and not intake.stop.is_set():
            pass
        delays, ticks = backoff(), 0
        while not intake.stop.is_set():
            with suppress(StoreError):  # The dispatcher reports the store's errors.
                problem = None if self.is_up else self._connect()
                intake.refusal = self._bug
                # An outage that intake has reported is not reported again.
                intake.report(self._bug or (None if self.intake_problem else problem))
                if (ticks := ticks + 1) % _TICKS_BETWEEN_SWEEPS == 0:
                    intake.app.store.relays.offer_missed_commands()
            if self.is_up:
                delays = backoff()
            intake.stop.wait(_TICK if self.is_up else next(delays))
        with self._lock:
            self._disconnect()

    def _connect(self) -> str | None:
        """Return the problem, if there is one."""
        try:
            if self.intake_problem:  # Intake may not have declared the reply channels.
                call(self.transport, "declare", self.service, self._events_and_replies)
            self._publisher = CheckedPublisher(self.transport)
        except (BrokerError, DeclarationError) as error:
            self._bug = str(error) if isinstance(error, TransportBug) else self._bug
            return str(error)
        return None

    def _disconnect(self) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher is not None:
            publisher.close()


def _read_clock(store: Store) -> tuple[float, float]:
    """The store's time, and when it was asked for, on the monotonic clock."""
    for _ in range(_CLOCK_READINGS):
        asked_at, now = time.monotonic(), store.relays.now()
        if time.monotonic() < asked_at + _SLOW_READING:
            break
    return now, asked_at
