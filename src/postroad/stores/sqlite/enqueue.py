"""Appends messages to the log, and a delivery for each subscription that gets them."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages import topics
from postroad.core.messages.chunks import chunked
from postroad.core.messages.outgoing import REVISION, Outgoing, revision_scope
from postroad.core.messages.scheduling import are_different_tenants
from postroad.core.serialization.canonical import same_content
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.protocol import Accepted
from postroad.stores.sql import Queries, json_text
from postroad.stores.sqlite import faults
from postroad.stores.sqlite.withdrawal import withdraw_messages

QUERIES = Queries(__file__)

_OTHER_BODY = "this id was already accepted with another body"
_OTHER_TENANT = "this id was already accepted for another tenant"


class _Routing(NamedTuple):
    channel: str
    kind: str
    local: bool
    reason: str | None  # for a message that is dead on arrival
    error: str | None


class _Recipient(NamedTuple):
    rekeys: bool
    is_tap: bool


def enqueue(db: DbapiConnection, now: float, messages: Sequence[Outgoing]) -> Accepted:
    if messages[0].replaces:
        return _replace(db, now, messages[0])
    messages = [each if each.at is None else _with_delay(each, now) for each in messages]
    first = db.execute(QUERIES.take_numbers, [len(messages)])[0][0] - len(messages) + 1
    db.execute_many(
        QUERIES.insert_message, (_row(seq, now, each) for seq, each in enumerate(messages, first))
    )
    stored = {seq for (seq,) in db.execute(QUERIES.stored_since, [first])}
    if any(each.correlation_id for each in messages):
        db.execute(QUERIES.index_correlated, [first])

    accepted = Accepted(any_limit=bool(db.execute(QUERIES.any_limit)))
    routed: dict[tuple[str, str, bool, str | None, str | None], dict[int, Outgoing]] = {}
    follow_ups: list[Outgoing] = []
    for seq, message in enumerate(messages, first):
        if message.is_passed_on:
            db.execute_many(QUERIES.record_passed_on, db.execute(QUERIES.pass_on, [seq]))
        elif seq in stored:
            way = (message.channel, message.kind, message.local, message.invalid, message.conflict)
            routed.setdefault(way, {})[seq] = message
        elif message.conflict:
            accepted.repeats.append(seq - first)
        else:
            is_conflict, instead = _refuse(db, message)
            (accepted.conflicts if is_conflict else accepted.repeats).append(seq - first)
            follow_ups += instead

    for (channel, kind, local, invalid, conflict), sent in routed.items():
        reason = "conflict" if conflict else None if invalid is None else "invalid"
        _deliver(db, _Routing(channel, kind, local, reason, conflict or invalid), sent)
    enqueue_all(db, now, follow_ups)
    return accepted


def enqueue_all(db: DbapiConnection, now: float, messages: Sequence[Outgoing]) -> None:
    """Takes any number of messages, or none."""
    for chunk in chunked(messages) if messages else ():
        enqueue(db, now, chunk)


def _with_delay(message: Outgoing, now: float) -> Outgoing:
    return msgspec.structs.replace(message, delay=max(0.0, (message.at or 0) - now) or None)


def _replace(db: DbapiConnection, now: float, message: Outgoing) -> Accepted:
    """Store a message in place of the earlier ones with its id and channel."""
    message = msgspec.structs.replace(message, replaces=False)
    earlier = db.execute(QUERIES.earlier_revisions, [message.id, message.channel, message.scope])
    if earlier and not are_different_tenants(earlier[0][1], message.tenant):
        latest, _, body, erased_at, was_due_at, was_cancelled, is_copy = earlier[0]
        due_at = now + (message.delay or 0) if message.at is None else message.at
        is_same_time = due_at <= now if was_due_at is None else abs(due_at - was_due_at) < 1e-6
        if is_same_time and not (was_cancelled or is_copy) and _is_same(message, body, erased_at):
            return Accepted(repeats=[0], any_limit=bool(db.execute(QUERIES.any_limit)))
        own = [number for number, tenant, *_ in earlier if not are_different_tenants(tenant, message.tenant)]
        withdrawn = withdraw_messages(db, now, own, "superseded")
        enqueue_all(db, now, faults.for_replaced(db, withdrawn, message))
        message.scope = revision_scope(latest, message.scope)
        message.headers = json_text({**decode_headers(message.headers), REVISION: str(latest)})
    return enqueue(db, now, [message])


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


def _refuse(db: DbapiConnection, message: Outgoing) -> tuple[bool, list[Outgoing]]:
    """For a message whose id is known: whether it is a conflict, and what to store instead of it."""
    identity = [message.id, message.channel, message.scope]
    [(body, erased_at, tenant, headers)] = db.execute(QUERIES.original, identity)
    is_foreign = are_different_tenants(tenant, message.tenant)
    if is_foreign or not _is_same(message, body, erased_at):
        error = _OTHER_TENANT if is_foreign else _OTHER_BODY
        return True, [_as_conflict(message, error), *faults.for_refused(message, "conflict", error)]
    if message.headers and faults.requester(message.headers) != faults.requester(headers):
        return False, faults.for_refused(message, "duplicate", "duplicate")
    return False, []


def _is_same(message: Outgoing, body: bytes | None, erased_at: float | None) -> bool:
    """An erased message has no body to compare with, so whatever has its id is a duplicate."""
    return erased_at is not None or same_content(body, message.body)


def _as_conflict(message: Outgoing, error: str) -> Outgoing:
    """A conflict is stored under a scope made of its content, so that its own duplicates are recognised."""
    digest = hashlib.sha256(f"{message.scope}{message.tenant or ''}".encode() + (message.body or b""))
    return msgspec.structs.replace(message, scope=f" {digest.hexdigest()}", conflict=error, local=True)


def _deliver(db: DbapiConnection, routing: _Routing, sent: dict[int, Outgoing]) -> None:
    shared = {"messages": json_text(list(sent)), "reason": routing.reason, "error": routing.error}
    recipients = _recipients(db, routing)
    takers = sum(not each.is_tap for each in recipients.values())
    for subscription, (rekeys, is_tap) in recipients.items():
        own = {"subscription": subscription, "rekeys": rekeys, "recipients": 0 if is_tap else takers}
        db.execute(QUERIES.deliver, own | shared)
        if subscription and not routing.reason and (subqueues := _subqueues(sent)):
            db.execute(QUERIES.record_change, [subscription, json_text(subqueues)])


def _subqueues(sent: dict[int, Outgoing]) -> list[tuple[int, str, int]]:
    """The priority, tenant and first position of each subqueue that these messages join now."""
    firsts = {
        (each.priority, each.tenant or ""): seq for seq, each in reversed(sent.items()) if each.delay is None
    }
    return [(priority, tenant, seq) for (priority, tenant), seq in firsts.items()]


def _recipients(db: DbapiConnection, routing: _Routing) -> dict[int, _Recipient]:
    routes = [
        (subscription, rekeys, role)
        for subscription, rekeys, role, topic in db.execute(QUERIES.routes, routing._asdict())
        if topic == routing.channel or topics.matches(topic, routing.channel)
    ]
    is_taken = routing.kind != "event" and any(role in ("handler", "subscriber") for _, _, role in routes)
    if routing.local or is_taken:
        routes = [route for route in routes if route[2] != "relay"]
    recipients = {subscription: _Recipient(rekeys, role == "tap") for subscription, rekeys, role in routes}
    if (routing.kind != "event" or routing.reason) and all(role == "tap" for _, _, role in routes):
        recipients[0] = _Recipient(rekeys=False, is_tap=False)
    return recipients
