"""Gives a dead letter another body.

A message in the log never changes, because other subscriptions read it and duplicates are compared with it.
So an edit is a new message, caused by the original, that takes the letter's place in the queue.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages import topics
from postroad.core.messages.alerts import dead_letter_ref
from postroad.core.messages.hidden_errors import safe_problem
from postroad.core.messages.keys import key_text
from postroad.core.messages.outgoing import ANY_SOURCE, blob_header
from postroad.core.messages.raw import PROBLEM
from postroad.core.messages.sensitive import MASK, FieldNames
from postroad.core.messages.types import MessageType, type_named
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.schemas import Schema, field_aliases, field_traits
from postroad.core.subscriptions.contract import MessageContract
from postroad.operations.body_fields import ABSENT, normalised, value_at
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead.unmasking import restored_json
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.masking import Masks
from postroad.operations.validation import valid_json
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.dead_letters import StoredLetter
from postroad.stores.admin.messages import StoredMessage


class Edited(msgspec.Struct):
    """A dead letter after an edit.

    Attributes:
        id: The message's id, which changes if the edit changed the fields that it is made from.
        ref: The letter's new ref.
        is_validated: False if the store has no schema for the message's type and version.
    """

    id: str
    ref: str
    is_validated: bool


class Editor:
    """Edits letters in one transaction. A refused edit changes nothing, so others can follow it."""

    def __init__(self, tx: AdminTransaction) -> None:
        self.tx = tx
        self.directory = Directory(tx)
        self._masks = Masks(tx)
        self._contracts = tx.subscriptions.contracts()

    def message(self, number: int) -> StoredMessage:
        if (stored := self.tx.messages.get(number)) is None:
            raise NotFound("the message has just been pruned, so it is no longer a dead letter")
        if stored.erased_at is not None:
            raise Refused(f"{stored.id!r} has been erased, and cannot come back: delete your copy of it")
        return stored

    def unmasked(self, body: bytes, stored: StoredMessage) -> bytes:
        """Replace each mask in a new body with the stored value that it stands for."""
        if MASK.encode() not in body or not self._masks.names(stored.type, stored.channel):
            return body
        original = stored.body or b""
        return restored_json(body, original, self._masks.content(original, stored.type, stored.channel))

    def edit(
        self, letter: StoredLetter, body: bytes | None, action: LetterAction, type: str | None = None
    ) -> Edited:
        stored = self.message(letter.message)
        body = (stored.body or b"") if body is None else self.unmasked(body, stored)
        if type is not None:
            stored = self._with_type(letter, stored, type, body)
        contract = self._contract(letter, stored)
        old_id = stored.id if stored.has_business_id else None
        sensitive = self._masks.names(stored.type, stored.channel)
        try:
            read = _read_with_codec if contract and not is_json(contract.content_type) else _read_json
            key, business_id, tenant, is_validated = read(body, stored, contract, old_id, sensitive)
        except InvalidMessage as error:
            raise Refused(f"the edit is refused: {error}") from None
        id, is_new_id = business_id or stored.id, business_id != old_id
        if is_new_id and self.tx.messages.with_identity(id, stored.channel, ANY_SOURCE):
            raise Refused(
                f"the edit gives it the id {id!r}, which another message has: discard this one instead"
            )

        content_type = stored.content_type
        if contract and not (is_json(content_type) and is_json(contract.content_type)):
            content_type = contract.content_type
        edited = msgspec.structs.replace(
            stored, id=id, key=key, tenant=tenant or stored.tenant, content_type=content_type, body=body
        )
        if (declared := type_named(stored.type)) and (blobs := blob_header(declared, body, stored.version)):
            edited = msgspec.structs.replace(
                edited, encoded_headers=limits.encode_headers({**stored.headers, **blobs})
            )
        # An edit in a detour's filter must count for the letter's own subscription, as in a later replay.
        owners = self.tx.dead_letters.take_back(letter.subscription, [letter.message])
        letter = msgspec.structs.replace(letter, subscription=owners.get(letter.message, letter.subscription))
        # An event does not reserve its new id, since its other subscriptions may need the same edit.
        copy = self.tx.messages.add_edit(edited, letter.subscription, is_new_id and stored.kind != "event")
        if copy is None:
            raise Refused(
                "its subscription is handing commands over: edit it once a running bus has done that"
            )
        queue_key = letter.key if self.directory.rekeys(letter.subscription) else key
        if not self.tx.dead_letters.replace_message(letter, copy, len(body), queue_key):
            raise NotFound(f"{letter.ref} is no longer a dead letter: someone else has just acted on it")
        action.record(self.tx, letter.subscription, [copy], original=letter.message)
        return Edited(id, dead_letter_ref(copy, letter.subscription), is_validated)

    def _with_type(
        self, letter: StoredLetter, stored: StoredMessage, type: str, body: bytes
    ) -> StoredMessage:
        """The message as if its binding had given it this type."""
        headers = dict(stored.headers)
        if headers.pop(PROBLEM, None) is None:
            raise Refused("its type is known already: edit only its body")
        subscription = self.directory.by_id.get(letter.subscription)
        taken = {
            channel.type: channel
            for channel in self.tx.subscriptions.channels()
            if subscription and any(topics.matches(topic, channel.name) for topic in subscription.topics)
        }
        if type not in taken:
            raise Refused(
                f"{self.directory.name(letter.subscription)} does not take {type!r}: send the body "
                "with `postroad send`, and discard the letter"
            )
        channel = taken[type]
        exposed = self._masks.names(stored.type, stored.channel) - self._masks.names(type, channel.name)
        if exposed and FieldNames(exposed).are_in_text(body.decode(errors="replace")):
            raise Refused(f"as a {type}, it would show a field that is sensitive now: give a body without it")
        return msgspec.structs.replace(
            stored,
            type=type,
            channel=channel.name,
            kind=channel.kind,
            encoded_headers=msgspec.json.encode(headers).decode(),
        )

    def _contract(self, letter: StoredLetter, stored: StoredMessage) -> MessageContract | None:
        """The contract for the message's type, or else for its channel's. The letter's bus comes first."""
        channels = self.tx.subscriptions.channels()
        names = [stored.type, *(channel.type for channel in channels if channel.name == stored.channel)]
        buses = sorted(self._contracts, key=lambda bus: bus != self.directory.bus(letter.subscription))
        known = (self._contracts[bus].messages.get(name) for name in names for bus in buses)
        return next(filter(None, known), None)


class _Identity(NamedTuple):
    key: str | None
    business_id: str | None
    tenant: str | None
    is_validated: bool


def _read_json(
    body: bytes,
    stored: StoredMessage,
    contract: MessageContract | None,
    old_id: str | None,
    sensitive: set[str],
) -> _Identity:
    value, is_validated = _validate(body, stored, contract, sensitive)
    if contract is None:
        return _Identity(stored.key, old_id, stored.tenant, is_validated)
    key = _recompute("key", value, stored, stored.key, contract.key, contract.schema)
    id = _recompute("id", value, stored, old_id, contract.id, contract.schema)
    tenant = _recompute("tenant", value, stored, stored.tenant, contract.tenant, contract.schema)
    if tenant == key_text("") != stored.tenant:
        raise InvalidMessage("the tenant is empty: give it a value")
    return _Identity(key, id, tenant, is_validated)


def _read_with_codec(
    body: bytes,
    stored: StoredMessage,
    contract: MessageContract | None,
    old_id: str | None,
    sensitive: set[str],
) -> _Identity:
    """A body that is not JSON can be read only where its class is imported."""
    limits.check_size(body)
    if (declared := type_named(stored.type)) is None:
        raise InvalidMessage(
            f"only its codec can read a {stored.type}: edit it through `Operations` or a mounted console, "
            "in a process that has imported its class"
        )
    message = _decode(declared, body, stored.version, sensitive)
    tenant = declared.tenant_of(message)
    with suppress(InvalidMessage):
        # The sender may have given another tenant than the field's, which stays unless the field changes.
        if (
            tenant
            and stored.tenant
            and tenant == declared.tenant_of(declared.decode(stored.body, stored.version))
        ):
            tenant = stored.tenant
    return _Identity(declared.key_of(message) or stored.key, declared.id_of(message) or old_id, tenant, True)


def _decode(declared: MessageType, body: bytes, version: int, sensitive: set[str]) -> Any:
    """The class's own checks may quote the values that the masks stood for."""
    try:
        return declared.decode(body, version)
    except InvalidMessage as error:
        raise InvalidMessage(safe_problem(str(error), sensitive) if sensitive else str(error)) from None


def _validate(
    body: bytes, stored: StoredMessage, contract: MessageContract | None, sensitive: set[str]
) -> tuple[Any, bool]:
    """Returns the decoded JSON, and whether there was a schema to check it against."""
    limits.check_size(body)
    if not contract and not is_json(stored.content_type):
        return None, False
    schema = contract.schema if contract and contract.version == stored.version else None
    value = valid_json(body, schema, sensitive)
    # The message's class may be loaded in this process, as it is in a mounted console.
    if contract and (declared := type_named(stored.type)):
        _decode(declared, body, stored.version, sensitive)
    return value, schema is not None


def _recompute(
    what: str, value: Any, stored: StoredMessage, before: str | None, fields: list[str], schema: Schema | None
) -> str | None:
    """The key, id or tenant after an edit. If its fields are unchanged, it keeps the sender's text."""
    try:
        original = msgspec.json.decode(stored.body or b"")
    except (ValueError, RecursionError):
        original = None
    now, was = _field_values(value, fields, schema), _field_values(original, fields, schema)
    if not fields or (now == was and (before is not None or not all(now))):
        return before
    for field, found in zip(fields, now, strict=True):
        _check_unambiguous(what, field, found, schema)
    if not all(now):
        return before
    values = [next(iter(found.values())) for found in now]
    if before is not None and [[each] for each in values] == [list(found.values()) for found in was]:
        return before  # the same values under other names
    text = key_text(tuple(map(normalised, values, (field_traits(schema, field) for field in fields))))
    return text and limits.check_text(what, text)


def _field_values(body: Any, fields: list[str], schema: Schema | None) -> list[dict[str, Any]]:
    """For each field, the body's values under the field's name and under its aliases."""
    names = ([field, *(field_aliases(schema, field) or ())] for field in fields)
    return [{name: value for name in each if (value := value_at(body, name)) is not ABSENT} for each in names]


def _check_unambiguous(what: str, field: str, found: dict[str, Any], schema: Schema | None) -> None:
    """A schema does not say which of a field's names takes precedence, or where a nested alias points."""
    values = list(found.values())
    if any(each != values[0] for each in values):
        names = " and ".join(f"`{name}`" for name in found)
        raise InvalidMessage(f"{names} are one field of the {what}, and they differ: keep one of them")
    if not found and ("." in field or field_aliases(schema, field) is not None):
        raise InvalidMessage(f"the {what} needs `{field}`: give it under that name")
