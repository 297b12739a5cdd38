"""Sends an operator's message, knowing its type only from the contracts in the store."""

import difflib
from typing import Any

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import Envelope, Headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.keys import key_text
from postroad.core.messages.outgoing import ANY_SOURCE, Outgoing, is_internal_header, prepare
from postroad.core.messages.types import type_named
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.schemas import Schema, field_traits, root_of
from postroad.core.subscriptions.contract import MessageContract
from postroad.operations.body_fields import ABSENT, normalised, value_at
from postroad.operations.errors import NotFound, Refused
from postroad.operations.stuck.context import OPERATORS_SOURCE, ActionContext
from postroad.operations.validation import valid_json
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.subscriptions import NO_HANDLER_ID

_BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


class Sendable(msgspec.Struct):
    """A channel whose messages the store can validate.

    Attributes:
        channel: The channel's name.
        type: The name of the type that it carries.
        kind: `command`, `event` or `document`.
        key: The fields that make a message's key.
        blank: A body with a blank value for each required field.
    """

    channel: str
    type: str
    kind: str
    key: list[str]
    blank: dict[str, Any]


def sendable(reader: AdminReader) -> list[Sendable]:
    return [
        Sendable(channel, type, contract.kind, contract.key, _blank(contract.schema))
        for channel, (type, contract) in sorted(_contracts(reader).items())
        if _can_validate(contract)
    ]


def _blank(schema: Schema | None) -> dict[str, Any]:
    root = root_of(schema)
    return {name: _BLANKS.get(str(root["properties"][name].get("type"))) for name in root.get("required", ())}


def _can_validate(contract: MessageContract) -> bool:
    return bool(contract.schema) and is_json(contract.content_type)


def _contracts(reader: AdminReader) -> dict[str, tuple[str, MessageContract]]:
    """By channel, its type's name and contract. The contract of a bus that takes the type wins."""
    described = [
        (any(name in each.takes for each in contract.subscriptions.values()), message.version, name, message)
        for contract in reader.subscriptions.contracts().values()
        for name, message in contract.messages.items()
    ]
    types = {name: message for *_, name, message in sorted(described, key=lambda each: each[:3])}
    carried = {name: name for name in types} | {
        each.name: each.type for each in reader.subscriptions.channels()
    }
    return {channel: (type, types[type]) for channel, type in carried.items() if type in types}


def compose(
    reader: AdminReader,
    channel: str,
    body: bytes,
    id: str | None,
    correlation_id: str | None,
    tenant: str | None,
    headers: Headers,
) -> Outgoing:
    if channel not in (contracts := _contracts(reader)):
        close = difflib.get_close_matches(channel, contracts, 1)
        remedy = f"did you mean {close[0]}?" if close else "start a bus that declares its type"
        raise NotFound(f"the store has no contract for the channel {channel!r}: {remedy}")
    type, contract = contracts[channel]
    if not _can_validate(contract):
        raise Refused(f"only its class can validate a {type}: use `postroad send` with the application")
    if internal := next(filter(is_internal_header, headers), None):
        raise Refused(f"Postroad itself sets the header {internal!r}, so leave it out")
    try:
        limits.check_size(body)
        value = valid_json(body, contract.schema)
        business_id = _text_of("id", value, contract.id, contract.schema)
        envelope = Envelope(
            id=business_id or id or new_id(),
            channel=channel,
            type=type,
            source=OPERATORS_SOURCE,
            body=msgspec.json.format(body, indent=-1),
            content_type=contract.content_type,
            key=_text_of("key", value, contract.key, contract.schema),
            version=contract.version,
            correlation_id=correlation_id,
            headers=headers,
            tenant=tenant or _text_of("tenant", value, contract.tenant, contract.schema),
            priority=reader.queues.default_priority(channel),
        )
        if declared := type_named(type):  # Its class is loaded in a mounted console, and may check more.
            declared.decode(body, contract.version)
        message = prepare(envelope, OPERATORS_SOURCE, {}, unknown=contract.kind)
    except InvalidMessage as error:
        raise Refused(f"nothing was sent: {error}") from None
    if business_id:
        message.scope = ANY_SOURCE
    return message


def _text_of(what: str, body: Any, fields: list[str], schema: Schema | None) -> str | None:
    """The key, id or tenant that the message's class would make of these fields."""
    values = []
    for field in fields:
        value, traits = value_at(body, field), field_traits(schema, field)
        if value is ABSENT and {"default", "unknown"} & set(traits):
            raise InvalidMessage(f"the {what} needs `{field}`: give it under that name")
        if isinstance(value, float) and "integer" in traits and "number" not in traits:
            value = int(value)
        values.append(None if value is ABSENT else normalised(value, traits))
    text = key_text(tuple(values)) if values else None
    if what != "key" and text == key_text(""):
        raise InvalidMessage(f"the field that holds the {what} is empty: give it a value")
    return text


def send(context: ActionContext, message: Outgoing) -> str:
    tx, identity = context.tx, (message.id, message.channel, message.scope)
    tx.serialise()  # Of two operators who send one id at once, the second is told.
    if tx.messages.with_identity(*identity):
        raise Refused(f"{message.channel} has had a message with the id {message.id!r}, so nothing was sent")
    tx.send([message])
    number = tx.messages.with_identity(*identity)
    assert number
    recipients = [each.subscription for each in tx.queues.deliveries([number])]
    context.record("send", f"to {message.channel}", [(number, min(recipients, default=NO_HANDLER_ID))])
    return message.id
