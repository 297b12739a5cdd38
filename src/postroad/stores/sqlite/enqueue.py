"""Appends messages to the log, and a delivery for each subscription that gets them."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from postroad.core.messages import topics
from postroad.core.messages.outgoing import Outgoing
from postroad.core.serialization.canonical import same_content
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.protocol import Accepted
from postroad.stores.sql import Queries, json_text

QUERIES = Queries(__file__)


class _Routing(NamedTuple):
    channel: str
    kind: str
    local: bool
    reason: str | None  # for a message that is dead on arrival
    error: str | None


def enqueue(db: DbapiConnection, now: float, messages: Sequence[Outgoing]) -> Accepted:
    first = db.execute(QUERIES.take_numbers, [len(messages)])[0][0] - len(messages) + 1
    db.execute_many(
        QUERIES.insert_message, (_row(seq, now, each) for seq, each in enumerate(messages, first))
    )
    stored = {seq for (seq,) in db.execute(QUERIES.stored_since, [first])}

    accepted = Accepted(any_limit=bool(db.execute(QUERIES.any_limit)))
    routed: dict[tuple[str, str, bool, str | None, str | None], dict[int, Outgoing]] = {}
    for seq, message in enumerate(messages, first):
        if seq in stored:
            way = (message.channel, message.kind, message.local, message.invalid, message.conflict)
            routed.setdefault(way, {})[seq] = message
        elif message.conflict or _is_duplicate(db, message):
            accepted.repeats.append(seq - first)
        else:
            accepted.conflicts.append(seq - first)

    for (channel, kind, local, invalid, conflict), sent in routed.items():
        reason = "conflict" if conflict else None if invalid is None else "invalid"
        _deliver(db, _Routing(channel, kind, local, reason, conflict or invalid), sent)
    if accepted.conflicts:
        enqueue(db, now, [_as_conflict(messages[index]) for index in accepted.conflicts])
    return accepted


def _row(seq: int, now: float, message: Outgoing) -> tuple[object, ...]:
    expires_at = message.expires_at
    if expires_at is None and message.lifetime is not None:
        expires_at = now + message.lifetime
    return (
        seq,
        message.cause,
        now,
        None if message.delay is None else now + message.delay,
        expires_at,
        message.sender,
        message.version,
        message.hops,
        message.id,
        message.channel,
        message.scope,
        message.source,
        message.type,
        message.kind,
        message.key,
        message.correlation_id,
        message.causation_id,
        message.content_type,
        message.headers,
        message.body,
        message.tenant,
        message.priority,
    )


def _is_duplicate(db: DbapiConnection, message: Outgoing) -> bool:
    [(original,)] = db.execute(QUERIES.original, [message.id, message.channel, message.scope])
    return same_content(original, message.body)


def _as_conflict(message: Outgoing) -> Outgoing:
    """A conflict is stored under a scope made of its body, so that its own duplicates are recognised."""
    digest = hashlib.sha256(message.scope.encode() + (message.body or b"")).hexdigest()
    conflict = "this id was already accepted with another body"
    return msgspec.structs.replace(message, scope=f" {digest}", conflict=conflict, local=True)


def _deliver(db: DbapiConnection, routing: _Routing, sent: dict[int, Outgoing]) -> None:
    shared = {"messages": json_text(list(sent)), "reason": routing.reason, "error": routing.error}
    for subscription, rekeys in _recipients(db, routing).items():
        db.execute(QUERIES.deliver, {"subscription": subscription, "rekeys": rekeys, **shared})
        if subscription and not routing.reason and (subqueues := _subqueues(sent)):
            db.execute(QUERIES.record_change, [subscription, json_text(subqueues)])


def _subqueues(sent: dict[int, Outgoing]) -> list[tuple[int, str, int]]:
    """The priority, tenant and first position of each subqueue that these messages join now."""
    firsts = {
        (each.priority, each.tenant or ""): seq for seq, each in reversed(sent.items()) if each.delay is None
    }
    return [(priority, tenant, seq) for (priority, tenant), seq in firsts.items()]


def _recipients(db: DbapiConnection, routing: _Routing) -> dict[int, bool]:
    routes = [
        (subscription, rekeys, role)
        for subscription, rekeys, role, topic in db.execute(QUERIES.routes, routing._asdict())
        if topic == routing.channel or topics.matches(topic, routing.channel)
    ]
    is_taken = routing.kind != "event" and any(role in ("handler", "subscriber") for _, _, role in routes)
    if routing.local or is_taken:
        routes = [route for route in routes if route[2] != "relay"]
    recipients = {subscription: rekeys for subscription, rekeys, _ in routes}
    if (routing.kind != "event" or routing.reason) and all(role == "tap" for _, _, role in routes):
        recipients[0] = False
    return recipients
