"""A worker's way out to one broker. As a source, it keeps that open and reports on it."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

import msgspec

from postroad.brokers import BrokerAddress, open_transport
from postroad.brokers.protocol import BrokerError, Departure, Interest, Outcome, Publisher, Routes, Transport
from postroad.brokers.shard import RETURN_CHANNELS, Share
from postroad.brokers.wiring import BETWEEN_SERVICES
from postroad.core.errors import DeclarationError, PostroadError, StoreError
from postroad.core.messages.outgoing import REPLY_TO
from postroad.sending.intake import Intake
from postroad.stores.protocol import Store
from postroad.telemetry.logs import log

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_START_PATIENCE = 5.0
_TICK = 0.1
_TICKS_BETWEEN_SWEEPS = 50


def reconnection_pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_PAUSE)


class BrokerLink:
    def __init__(self, url: str, routes: Routes, service: str, interests: Sequence[Interest]) -> None:
        self.address = BrokerAddress.parse(url)
        self.name = f"relay to {self.address}"
        self.service = service
        self.intake_has_tried = threading.Event()
        self.intake_problem: str | None = None
        self._url, self._routes = url, routes
        self.interests = interests
        # These rest on nobody else's queues, and take no command that the relay may have in hand.
        self._events_and_replies = [
            each
            for each in interests
            if each.channel.startswith(BETWEEN_SERVICES)
            or (each.kind == "event" and each.channel not in routes)
        ]
        share = Share.of(self.address)
        self._return_addresses = {
            channel: share.return_address(channel)
            for channel, _ in interests
            if share and channel.startswith(RETURN_CHANNELS)
        }
        self._publisher: Publisher | None = None
        self._withdrawn: set[str] = set()
        self._lock = threading.Lock()

    @cached_property
    def transport(self) -> Transport:
        logging.getLogger("pika").setLevel(logging.CRITICAL + 1)  # it logs a traceback for each error raised
        return open_transport(self._url, self._routes)

    def prepare(self) -> None:
        """RabbitMQ drops an event that no queue takes, so a service that says it is ready has its queue."""
        transport = self.transport  # a missing extra or a wrong option raises here

        def declare() -> None:
            with suppress(PostroadError):  # intake will meet it too, and report it
                transport.declare(self.service, self._events_and_replies)

        if self.address.family == "amqp":
            declaring = threading.Thread(target=declare, name="postroad-declare", daemon=True)
            declaring.start()
            declaring.join(_START_PATIENCE)

    @property
    def is_up(self) -> bool:
        return self._publisher is not None

    def publish(self, store: Store, batch: Sequence[Departure]) -> list[Outcome] | None:
        """None if the broker is out of reach. Any of the batch may then have arrived."""
        if self._return_addresses:
            batch = [self._answerable_here(message) for message in batch]
        with self._lock:
            if self._publisher is None:
                return None
            try:
                self._withdraw(store, {envelope.channel for envelope, kind in batch if kind != "event"})
                return self._publisher.publish(batch)
            except BrokerError as error:
                log.warning("%s: %s; connecting again", self.name, error)
                self._disconnect()
                return None

    def _answerable_here(self, message: Departure) -> Departure:
        """So that its reply comes to this share of the service."""
        envelope, kind = message
        if address := self._return_addresses.get(str(envelope.headers.get(REPLY_TO))):
            envelope = msgspec.structs.replace(envelope, headers={**envelope.headers, REPLY_TO: address})
        return Departure(envelope, kind)

    def _withdraw(self, store: Store, channels: set[str]) -> None:
        """A command whose handler has left this service must not be taken by its queue any more."""
        if unseen := channels - self._withdrawn:
            if abandoned := store.relays.abandoned(list(unseen)):
                self.transport.withdraw(self.service, abandoned)
            self._withdrawn.update(abandoned)

    def serve(self, intake: Intake) -> None:
        intake.is_idle = True  # what it has yet to send is in the store
        while not self.intake_has_tried.wait(_TICK) and not intake.stop.is_set():
            pass
        pauses, ticks = reconnection_pauses(), 0
        while not intake.stop.is_set():
            with suppress(StoreError):  # the dispatcher reports it
                if not self.is_up:
                    problem = self._connect()
                    intake.report(None if self.intake_problem else problem)  # one line is enough
                if (ticks := ticks + 1) % _TICKS_BETWEEN_SWEEPS == 0:
                    intake.app.store.relays.offer_stragglers()
            if self.is_up:
                pauses = reconnection_pauses()
            intake.stop.wait(_TICK if self.is_up else next(pauses))
        with self._lock:
            self._disconnect()

    def _connect(self) -> str | None:
        try:
            if self.intake_problem:  # else intake has seen to it that replies have a place to go
                self.transport.declare(self.service, self._events_and_replies)
            self._publisher = self.transport.publisher()
        except (BrokerError, DeclarationError) as error:
            return str(error)
        return None

    def _disconnect(self) -> None:
        publisher, self._publisher = self._publisher, None
        if publisher:
            publisher.close()
