"""Gives a dead letter another body.

The log is never changed, since other subscriptions read the same message and repeats are compared
with it. The edit is a new message, caused by the original, that takes over the letter's place in line.
"""

import re
from contextlib import suppress
from datetime import datetime, time
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.handlers.contract import MessageContract
from postroad.core.messages.alerts import letter_ref
from postroad.core.messages.envelope import JSON, is_json
from postroad.core.messages.keys import key_text
from postroad.core.messages.outgoing import ANY_SOURCE
from postroad.core.messages.sensitive import MASK, restored_json, scrubbed
from postroad.core.messages.types import type_named
from postroad.core.serialization.schemas import Schema, field_aliases, field_traits
from postroad.operations.access import Access, NotFound, Refused
from postroad.operations.controls.actions import Recording
from postroad.operations.dead.selection import Row
from postroad.operations.dead.validation import misfit
from postroad.operations.reports.messages import Log
from postroad.stores.queues.workers import request_unblock
from postroad.stores.sql import Queries, Session
from postroad.stores.subscriptions import contracts

QUERIES = Queries(__file__)

_EDIT_SCOPE = re.compile(r"^ edit \d+ ")  # before the original's own
# By their traits, the types of which JSON has several spellings for one value.
_RESPELLED = {"date-time": datetime, "time": time, "uuid": UUID, "number": float}


class Edited(msgspec.Struct):
    id: str
    ref: str  # the letter's new one
    is_validated: bool  # False if the store knows no schema for its type and version


class Stored(NamedTuple):
    id: str
    channel: str
    scope: str
    type: str
    kind: str
    key: str | None
    version: int
    content_type: str | None
    body: bytes | None


def original_scope(scope: str) -> str:
    return _EDIT_SCOPE.sub("", scope)


class Editor:
    """Works in one transaction. Where it raises `Refused`, it has written nothing."""

    def __init__(self, access: Access, sql: Session) -> None:
        self._sql = sql
        self._next_number = getattr(QUERIES, f"next_number_{access.store.address.dialect}")
        self.log = Log(sql)
        self._contracts = contracts.recorded(sql)

    def next_number(self) -> int:
        return int(self._sql(self._next_number)[0][0])

    def stored(self, number: int) -> Stored:
        return Stored(*self._sql(QUERIES.message, seq=number)[0])

    def with_identity(self, id: str, channel: str, scope: str) -> int | None:
        rows = self._sql(QUERIES.with_identity, id=id, channel=channel, scope=scope)
        return rows[0][0] if rows else None

    def unmasked(self, body: bytes, stored: Stored) -> bytes:
        if MASK.encode() not in body or not self.log.masks.names(stored.type, stored.channel):
            return body
        if (restored := restored_json(body, stored.body)) is None:
            raise Refused(f"the body must be JSON, and may keep {MASK} only where the original has a value")
        return restored

    def edit(self, row: Row, body: bytes, recording: Recording) -> Edited:
        stored = self.stored(row.message)
        body, contract = self.unmasked(body, stored), self._contract(row, stored)
        try:
            value, is_validated = self._checked(body, stored, contract)
            schema = contract.schema if contract else None
            key = _changed("key", value, stored, stored.key, contract.key if contract else [], schema)
            own_id = stored.id if original_scope(stored.scope)[:1] in (ANY_SOURCE, " ") else None
            business_id = _changed("id", value, stored, own_id, contract.id if contract else [], schema)
        except InvalidMessage as error:
            reason = scrubbed(str(error), self.log.masks.names(stored.type, stored.channel), body)
            raise Refused(f"the edit is refused: {reason}") from None
        id, is_new_id = business_id or stored.id, business_id != own_id
        if is_new_id and self.with_identity(id, stored.channel, ANY_SOURCE):
            raise Refused(
                f"the edit gives it the id {id!r}, which another message has: discard this one instead"
            )

        copy = self.next_number()
        # Only a command takes its new id for good: an event's other subscriptions may need it too.
        scope = (
            ANY_SOURCE
            if is_new_id and stored.kind != "event"
            else f" edit {copy} {original_scope(stored.scope)}"
        )
        content_type = JSON if contract and not is_json(stored.content_type) else stored.content_type
        is_copied = self._sql(
            QUERIES.copy,
            seq=row.message,
            subscription=row.subscription,
            copy=copy,
            id=id,
            scope=scope,
            key=key,
            content_type=content_type,
            body=body,
        )
        if not is_copied:
            raise Refused(
                "its subscription is handing commands over: edit it once a running bus has done that"
            )
        self._point(row, copy, len(body), key)
        recording.touch(self._sql, row.subscription, [copy], original=row.message)
        return Edited(id, letter_ref(copy, row.subscription), is_validated)

    def _point(self, row: Row, copy: int, size: int, key: str | None) -> None:
        subscription = self.log.directory.by_id.get(row.subscription)
        if subscription and subscription.declaration.sorts:
            key = row.key  # a pattern works out its own
        place = {"seq": row.message, "subscription": row.subscription}
        if not self._sql(
            QUERIES.point_at_copy, copy=copy, size=size, key=key, holds=bool(row.holds and key), **place
        ):
            raise NotFound(f"{row.ref} is no longer a dead letter: someone else has just acted on it")
        if key != row.key:
            request_unblock(self._sql, [(row.subscription, row.key)])

    def _contract(self, row: Row, stored: Stored) -> MessageContract | None:
        """That of the letter's own bus if it has one, for its type or else its channel's."""
        names = [stored.type, *(name for (name,) in self._sql(QUERIES.channel_type, channel=stored.channel))]
        buses = sorted(self._contracts, key=lambda bus: bus != self.log.directory.bus(row.subscription))
        known = (self._contracts[bus].messages.get(name) for name in names for bus in buses)
        return next(filter(None, known), None)

    def _checked(self, body: bytes, stored: Stored, contract: MessageContract | None) -> tuple[Any, bool]:
        limits.check_size(body)
        if not contract and not is_json(stored.content_type):
            return None, False
        limits.check_nesting(body)
        try:
            value = msgspec.json.decode(body)
        except ValueError as error:
            raise InvalidMessage(f"the body is not JSON: {error}") from None
        schema = contract.schema if contract and contract.version == stored.version else None
        if schema and (problem := misfit(value, schema)):
            raise InvalidMessage(problem)
        # The code may be at hand, as in a mounted console.
        if contract and (declared := type_named(stored.type)):
            declared.decode(body, stored.version)
        return value, schema is not None


def _changed(
    what: str, value: Any, stored: Stored, before: str | None, fields: list[str], schema: Schema | None
) -> str | None:
    """A key or id after an edit. Unless its fields have changed, it stays as the code spelled it."""
    try:
        original = msgspec.json.decode(stored.body or b"")
    except (ValueError, RecursionError):
        original = None
    now, was = _found(value, fields, schema), _found(original, fields, schema)
    if not fields or (now == was and (before is not None or not all(now))):
        return before
    for field, found in zip(fields, now, strict=True):
        _check_readable(what, field, found, schema)
    if not all(now):
        return before
    values = [next(iter(found.values())) for found in now]
    if before is not None and [[each] for each in values] == [list(found.values()) for found in was]:
        return before  # the same values under other names
    text = key_text(tuple(map(_decoded, values, (field_traits(schema, field) for field in fields))))
    return text and limits.check_text(what, text)


def _decoded(value: Any, traits: list[str]) -> Any:
    """As the code would have it, since a key is spelled after decoding."""
    for trait, cls in _RESPELLED.items():
        if trait in traits and not (type(value) is int and "integer" in traits):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(value, cls)
    return value


def _found(body: Any, fields: list[str], schema: Schema | None) -> list[dict[str, Any]]:
    """For each field, what the body has under its name and under its aliases."""
    members = body if isinstance(body, dict) else {}
    names = ([field, *(field_aliases(schema, field) or ())] for field in fields)
    return [{name: members[name] for name in each if name in members} for each in names]


def _check_readable(what: str, field: str, found: dict[str, Any], schema: Schema | None) -> None:
    """A schema says neither which of a field's names wins, nor where a nested alias looks."""
    values = list(found.values())
    if any(each != values[0] for each in values):
        names = " and ".join(f"`{name}`" for name in found)
        raise InvalidMessage(f"{names} are one field of the {what}, and they differ: keep one of them")
    if not found and field_aliases(schema, field) is not None:
        raise InvalidMessage(f"the {what} needs `{field}`: give it under that name")
