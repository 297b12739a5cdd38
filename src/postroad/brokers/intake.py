"""The way in: receives a batch from a broker, stores it, and only then acknowledges it."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

import msgspec

from postroad.brokers.bindings import Binding
from postroad.brokers.checked import CheckedConsumer, call
from postroad.brokers.conversion import Converter, annotate
from postroad.brokers.foreign_replies import as_reply
from postroad.brokers.protocol import BrokerError, BrokerUnavailable, Consumer, Received, Shard
from postroad.brokers.record_keys import Keyed, align_keys, read_aliases
from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.sharding import admits
from postroad.core.backoff import backoff
from postroad.core.errors import CodecUnavailable, DeclarationError, Overloaded, StoreError
from postroad.core.limits import decode_headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import HANDED_OVER, Outgoing, handed_over_by
from postroad.sending.intake import Intake
from postroad.stores.protocol import MAX_BATCH, Store
from postroad.telemetry.logs import log, report_transient_error

Result = TypeVar("Result")

_RECEIVE_TIMEOUT = 0.2  # Seconds. An idle intake notices this soon that the worker is stopping.
_IDLE_CHECK_INTERVAL = 1.0  # Asking whether the broker is drained may cost a round trip.
# Short, so that handlers at `max_pending` do not run out of messages while intake backs off.
_MIN_STORE_DELAY, _MAX_STORE_DELAY = 0.002, 0.05
_MAY_BE_STORED = (
    "it has no id, the broker has delivered it before, and an equal message is stored: "
    "retry it if it is not that one. A message id, or id= on its type, settles such cases"
)
_CAME_BACK = (
    "this service sent the command out, and the broker brought it back, as when a handler has moved: "
    "retry it unless this or another service has handled it"
)


class _Stopped(Exception):
    """The worker is stopping. The broker requeues the unacknowledged messages."""


class BrokerIntake:
    def __init__(
        self,
        link: BrokerLink,
        converter: Converter,
        shard: Shard | None = None,
        unread: Sequence[Binding] = (),
    ) -> None:
        self._unread = unread
        self._shard = shard
        self.name = f"intake from {link.broker}"
        self._link = link
        self._next_idle_check = 0.0
        self._converter = converter

    def serve(self, intake: Intake) -> None:
        link, delays = self._link, backoff()
        for each in self._unread:
            log.warning("%s is not read, because no handler takes %r", each.place, each.channels[0])
        with suppress(_Stopped):
            service = _retrying(intake, lambda: link.consumer_name(intake.app.store))
            while not intake.stop.is_set():
                # Commands may be moving from the relay to a new local handler. If we declared their channel
                # now, the relay could still publish one to this service's own queue.
                while _retrying(intake, intake.app.store.relays.is_recalling):
                    _sleep(intake, _MAX_STORE_DELAY)
                try:
                    if link.transport.limits_deliveries:
                        self._await_room(intake, service)
                    with closing(CheckedConsumer(link.transport, service, link.interests)) as consumer:
                        self._report(intake, None)
                        while not intake.stop.is_set():
                            self._take(intake, consumer)
                            delays = backoff()
                except (BrokerError, DeclarationError) as error:
                    intake.is_idle = False
                    self._report(intake, error)
                    intake.stop.wait(next(delays))

    def _await_room(self, intake: Intake, service: str) -> None:
        """A message received now could not be stored, and each lost connection would count against it."""
        link, backpressure = self._link, intake.app.store.backpressure

        def is_full() -> bool:
            limits = (each for each in backpressure.limits().values() if each.takes(link.interests))
            return any(backpressure.count_pending(each) >= each.max_pending for each in limits)

        if _retrying(intake, is_full):
            call(link.transport, "declare", service, link.interests)
            self._report(intake, None)
            while _retrying(intake, is_full):
                _sleep(intake, _MAX_STORE_DELAY)

    def _report(self, intake: Intake, error: Exception | None) -> None:
        self._link.intake_problem = problem = str(error) if error else None
        self._link.intake_has_tried.set()
        intake.refusal = None if isinstance(error, BrokerUnavailable) else problem
        self._next_idle_check = 0.0
        _retrying(intake, lambda: intake.report(problem))
        if error is None:
            log.info("%s: connected", self.name)

    def _convert(
        self, intake: Intake, batch: Sequence[Received]
    ) -> tuple[list[tuple[Received, Outgoing]], list[Keyed]]:
        """While a codec is unavailable the batch is held, since a message's key may be in its body."""
        delays, has_failed = backoff(), False
        while True:
            try:
                converted = self._converter.convert(batch)
            except CodecUnavailable as error:
                has_failed = True
                _retrying(intake, partial(intake.report, str(error)))
                _sleep(intake, error.delay or next(delays))
            else:
                if has_failed:
                    _retrying(intake, partial(intake.report, None))
                return converted

    def _take(self, intake: Intake, consumer: Consumer) -> None:
        limit = min(MAX_BATCH, self._link.transport.batch_limit or MAX_BATCH)
        if batch := consumer.receive(limit, _RECEIVE_TIMEOUT):
            intake.is_idle = False
            converted, keyed = self._convert(intake, batch)
            messages = [
                _retrying(intake, partial(as_reply, intake.app.store, received, message))
                if received.answers
                else message
                for received, message in converted
            ]
            without_id = [
                (received, message)
                for received, message in converted
                if received.identity == "made_up"
                and message.id == received.envelope.id
                and not (message.invalid or received.answers)
            ]
            if without_id:
                _retrying(intake, lambda: _assign_content_ids(intake.app.store, without_id))
                # Prove that the connection is alive. If it were lost, another worker could have stored these
                # same messages, and we would now store them again under new ids.
                consumer.is_drained()
            if keyed:
                aliases = _retrying(intake, lambda: read_aliases(intake.app.store, keyed))
                changed = align_keys(keyed, aliases)
                _retrying(intake, lambda: intake.app.store.key_aliases.write(changed, intake.app.retention))
            if shard := self._shard:
                messages = [each for each in messages if admits(intake.app.name, shard, each)]
            duplicates = _retrying(intake, lambda: intake.accept(messages)).repeats
            if returned := _own_commands(intake.app.name, [messages[index] for index in duplicates]):
                _retrying(intake, lambda: intake.accept(returned))
            consumer.acknowledge()
            return
        consumer.acknowledge()  # The consumer may have skipped messages that are not for this service.
        if not intake.is_idle or time.monotonic() >= self._next_idle_check:
            intake.is_idle = consumer.is_drained()
            self._next_idle_check = time.monotonic() + _IDLE_CHECK_INTERVAL


def _own_commands(bus: str, duplicates: Sequence[Outgoing]) -> list[Outgoing]:
    """Turn the commands that this service published into conflicts, instead of dropping them as duplicates.

    They are in the log because they passed through here, which does not show that anyone handled them.
    """
    returned = []
    for message in duplicates:
        if message.kind == "event" or message.conflict:
            continue
        route = handed_over_by(decode_headers(message.headers))
        if bus == message.source or bus in route:
            # Only a redelivery is a duplicate: not another sender's id, and not a second return.
            digest = hashlib.sha256(msgspec.json.encode([message.scope, route])).hexdigest()[:16]
            letter = msgspec.structs.replace(message, conflict=_CAME_BACK, scope=f" returned-{digest}")
            annotate(letter, {HANDED_OVER: " ".join(route or [bus])})
            returned.append(letter)
    return returned


def _assign_content_ids(store: Store, without_id: Sequence[tuple[Received, Outgoing]]) -> None:
    """Start each id with a digest of the content, so that we can tell if a redelivery may be stored already.

    The first message with a given content gets the bare digest, so two workers that hold it store it once.
    """
    digests: dict[str, list[tuple[str, Received, Outgoing]]] = {}
    for received, message in without_id:
        content = msgspec.json.encode([message.source, message.type, message.correlation_id, message.headers])
        digest = hashlib.sha256(content + (message.body or b"")).hexdigest()[:32]
        digests.setdefault(message.channel, []).append((digest, received, message))
    for channel, named in digests.items():
        stored = store.log.known_prefixes(channel, [digest for digest, _, _ in named])
        seen = set(stored)
        for digest, received, message in named:
            message.id = f"{digest}:{new_id()}" if digest in seen else digest
            if received.redelivered and digest in seen:
                message.conflict, message.scope = _MAY_BE_STORED, f" {message.source}"
            seen.add(digest)


def _retrying(intake: Intake, call: Callable[[], Result]) -> Result:
    """Retry a call to the store until it succeeds. Meanwhile nothing is acknowledged or requeued."""
    delays = backoff(_MIN_STORE_DELAY, _MAX_STORE_DELAY, 1.5)
    while True:
        try:
            return call()
        except StoreError as error:
            report_transient_error(error)
        except Overloaded:
            pass
        _sleep(intake, next(delays))


def _sleep(intake: Intake, seconds: float) -> None:
    if intake.stop.wait(seconds):
        raise _Stopped
