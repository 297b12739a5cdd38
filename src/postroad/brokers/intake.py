"""Brings a service's messages in from a broker: a batch is stored, and only then acknowledged."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from postroad.brokers.link import BrokerLink, reconnection_pauses
from postroad.brokers.protocol import BrokerError, BrokerUnavailable, Consumer, Received
from postroad.brokers.shard import Share
from postroad.brokers.shard_check import admits
from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage, Overloaded, StoreError
from postroad.core.messages import topics
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import Outgoing, prepare
from postroad.core.messages.types import Kind, type_named
from postroad.sending.intake import Intake
from postroad.stores.protocol import MAX_BATCH, Store
from postroad.telemetry.logs import log, report_transient_error

Result = TypeVar("Result")

_PATIENCE = 0.2  # seconds to wait for a message, before looking whether to stop
_IDLE_CHECK = 1.0
_FIRST_PAUSE, _HOLDING_PAUSE = 0.002, 0.05
_MAY_BE_STORED = (
    "it has no id, the broker has delivered it before, and an equal message is stored: "
    "retry it if it is not that one. A message id, or id= on its type, settles such cases"
)
_CAME_BACK = (
    "this service sent the command out, and the broker brought it back, as when a handler has moved: "
    "retry it unless another service has handled it"
)


class _Stopped(Exception):
    """The worker is stopping. What it holds goes back to the broker."""


class BrokerIntake:
    def __init__(self, link: BrokerLink, share: Share | None = None) -> None:
        self._share = share
        self.name = f"intake from {link.address}"
        self._link = link
        self._next_idle_check = 0.0
        self._kinds = {channel: kind for channel, kind in link.interests if not topics.is_pattern(channel)}

    def serve(self, intake: Intake) -> None:
        link, pauses = self._link, reconnection_pauses()
        with suppress(_Stopped):
            service = link.service
            if share := self._share:
                service = share.member(
                    service, _holding(intake, lambda: intake.app.store.registry.shard_token(link.service))
                )
            while not intake.stop.is_set():
                # A command that the relay has in hand must not find this service's own queue.
                while _holding(intake, intake.app.store.relays.is_recalling):
                    _pause(intake)
                try:
                    with closing(link.transport.consumer(service, link.interests)) as consumer:
                        self._report(intake, None)
                        while not intake.stop.is_set():
                            self._take(intake, consumer)
                            pauses = reconnection_pauses()
                except (BrokerError, DeclarationError) as error:
                    intake.is_idle = False
                    self._report(intake, error)
                    intake.stop.wait(next(pauses))

    def _report(self, intake: Intake, error: Exception | None) -> None:
        self._link.intake_problem = problem = str(error) if error else None
        self._link.intake_has_tried.set()
        intake.refusal = None if isinstance(error, BrokerUnavailable) else problem
        self._next_idle_check = 0.0
        _holding(intake, lambda: intake.report(problem))
        if error is None:
            log.info("%s: connected", self.name)

    def _take(self, intake: Intake, consumer: Consumer) -> None:
        # A batch is admitted as a whole, while there is room for even one message.
        most = min([MAX_BATCH, *(each.options.max_pending or MAX_BATCH for each in intake.app.subscriptions)])
        if batch := consumer.receive(most, _PATIENCE):
            intake.is_idle = False
            messages = [self._storable(received) for received in batch]
            nameless = [
                (received, message)
                for received, message in zip(batch, messages, strict=True)
                if received.identity == "made_up"
                and message.id == received.envelope.id
                and not message.invalid
            ]
            if nameless:
                _holding(intake, lambda: _name_by_content(intake.app.store, nameless))
                # Had the connection been lost, what was just found could be these very messages.
                consumer.is_drained()
            if share := self._share:
                messages = [each for each in messages if admits(intake.app.name, share, each)]
            repeats = _holding(intake, lambda: intake.accept(messages)).repeats
            if returned := _own_commands(intake.app.name, [messages[index] for index in repeats]):
                _holding(intake, lambda: intake.accept(returned))
            consumer.acknowledge()
            return
        consumer.acknowledge()  # a consumer may have passed over messages that are not for this service
        if not intake.is_idle or time.monotonic() >= self._next_idle_check:
            intake.is_idle = consumer.is_drained()
            self._next_idle_check = time.monotonic() + _IDLE_CHECK

    def _storable(self, received: Received) -> Outgoing:
        envelope, problem = received.envelope, received.problem
        declared = type_named(envelope.type) or type_named(envelope.channel)
        kind = self._kinds.get(envelope.channel) or received.kind or (declared.kind if declared else "event")
        if problem is None:
            try:
                message = prepare(envelope, envelope.source, {})
                message.kind, message.local = kind, True
                return message
            except InvalidMessage as error:
                problem = limits.storable(str(error))
        return _invalid(received, kind, problem)


def _invalid(received: Received, kind: Kind, problem: str) -> Outgoing:
    envelope = received.envelope
    return Outgoing(
        envelope.id,
        envelope.channel,
        envelope.type,
        kind,
        envelope.source,
        envelope.source,
        envelope.key,
        envelope.version,
        envelope.body,
        envelope.content_type,
        msgspec.json.encode(envelope.headers).decode() if envelope.headers else None,
        envelope.correlation_id,
        envelope.causation_id,
        local=True,
        invalid=problem,
    )


def _own_commands(bus: str, repeats: Sequence[Outgoing]) -> list[Outgoing]:
    """These are in the log because they were sent from here, which does not show that anyone handled them."""
    return [
        msgspec.structs.replace(message, conflict=_CAME_BACK, scope=" returned")
        for message in repeats
        if message.source == bus and message.kind != "event" and not message.conflict
    ]


def _name_by_content(store: Store, nameless: Sequence[tuple[Received, Outgoing]]) -> None:
    """Begin each id with a digest, by which a redelivery can tell whether it may be stored already.

    The first of its content has the bare digest, so two workers that both hold it store it once.
    """
    digests: dict[str, list[tuple[str, Received, Outgoing]]] = {}
    for received, message in nameless:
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


def _holding(intake: Intake, call: Callable[[], Result]) -> Result:
    """Ask the store until it answers. Meanwhile nothing is acknowledged or given back."""
    pause = _FIRST_PAUSE
    while True:
        try:
            return call()
        except StoreError as error:
            report_transient_error(error)
        except Overloaded:
            pass
        _pause(intake, pause)
        pause = min(pause * 1.5, _HOLDING_PAUSE)


def _pause(intake: Intake, seconds: float = _HOLDING_PAUSE) -> None:
    if intake.stop.wait(seconds):
        raise _Stopped
