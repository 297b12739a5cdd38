"""Turns a batch from a broker into messages for the store."""

from collections.abc import Sequence

import msgspec

from postroad.brokers.mapping import Mapper
from postroad.brokers.protocol import Interest, Received
from postroad.brokers.record_keys import Keyed
from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages import topics
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import Outgoing, prepare
from postroad.core.messages.raw import PROBLEM, RAW, RECORD_KEY, pack, problem_prefix
from postroad.core.messages.scheduling import foreign_priority, foreign_tenant
from postroad.core.messages.types import Kind, type_named


class Converter:
    def __init__(self, mapper: Mapper, interests: Sequence[Interest]) -> None:
        self._mapper = mapper
        self._kinds = {channel: kind for channel, kind in interests if not topics.is_pattern(channel)}

    def convert(self, batch: Sequence[Received]) -> tuple[list[tuple[Received, Outgoing]], list[Keyed]]:
        """Also returns the messages whose keys `align_keys` must still decide."""
        converted, keyed = [], list[Keyed]()
        for arrived in batch:
            if received := self._mapper.map(arrived):
                converted.append((received, self._storable(received, arrived, keyed)))
        return converted, keyed

    def _storable(self, received: Received, arrived: Received, keyed: list[Keyed]) -> Outgoing:
        envelope, problem = received.envelope, received.problem
        if envelope.tenant is not None or envelope.priority is not None:
            # A transport of the user's own may pass on whatever its broker delivered.
            tenant, priority = foreign_tenant(envelope.tenant), foreign_priority(envelope.priority)
            envelope = msgspec.structs.replace(envelope, tenant=tenant, priority=priority)
        declared = type_named(envelope.type) or type_named(envelope.channel)
        kind = self._kinds.get(envelope.channel) or received.kind or (declared.kind if declared else "event")
        record_key, added = envelope.key, {}
        has_key_function = self._mapper.has_key_function(envelope.channel)
        # Leaving the record's key out shows whether the body gives one.
        may_differ = bool(
            record_key and declared and declared.key_fields and envelope.version <= declared.version
        )
        if problem is None:
            try:
                message = prepare(
                    msgspec.structs.replace(envelope, key=None) if may_differ else envelope,
                    envelope.source,
                    {},
                )
                message.kind, message.local = kind, True
            except InvalidMessage as error:
                problem = limits.storable(str(error))
        if problem is not None:
            message = _unchecked(envelope, kind)
            if record_key:  # The worker makes the dead letter, which then holds up the later ones of its key.
                message.key, added[PROBLEM] = (
                    None if may_differ else record_key,
                    problem_prefix(envelope.body) + problem,
                )
            else:
                message.invalid = problem
                if received.problem != arrived.problem:
                    # Its binding found no type, so a retry must not pass it off as its channel's type.
                    added[PROBLEM] = problem_prefix(envelope.body) + problem
        if record_key and has_key_function and problem is None:
            message.key = record_key
        elif record_key and may_differ and message.key != record_key:
            keyed.append(Keyed(message, arrived.envelope.channel, record_key))
            if envelope.body is None:
                added[RECORD_KEY] = record_key
        if received.raw and (received.is_lossy or self._mapper.is_bound(envelope.channel)):
            added[RAW] = pack(received.raw)
        if added:
            annotate(message, added)
        return message


def with_problem_header(message: Outgoing) -> Outgoing:
    """For a message that is queued whatever is wrong with it. The worker then makes the dead letter."""
    if message.invalid:
        annotate(message, {PROBLEM: problem_prefix(message.body) + message.invalid})
    return message


def annotate(message: Outgoing, added: dict[str, str]) -> None:
    """Add Postroad's own headers, with no limit on their size: a refusal here would stop intake for good."""
    headers = limits.decode_headers(message.headers)
    message.headers = msgspec.json.encode(headers | added).decode()


def _unchecked(envelope: Envelope, kind: Kind) -> Outgoing:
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
        tenant=envelope.tenant,
        priority=envelope.priority or 0,
    )
