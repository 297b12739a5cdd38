"""Turns an HTTP request into a message. The request is plain JSON, or a CloudEvent in either mode."""

import codecs
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote_to_bytes

import msgspec

from postroad.brokers import wire
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import Outgoing, is_internal_header, prepare
from postroad.core.messages.types import MessageType, type_named
from postroad.core.serialization.content_types import JSON, is_json
from postroad.endpoints.http.callers import ANYONE
from postroad.endpoints.http.idempotency import KEY_HEADER, unquoted
from postroad.formats import cloudevents

CALLER = "postroadcaller"  # The header that names the authenticated caller.

_TRACING = ("traceparent", "tracestate")


class HttpError(Exception):
    """Ends a request with an error status."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = headers


def mode_of(headers: Mapping[str, str]) -> str:
    """Return `structured`, `binary` or `plain`. This needs no body, so a request can fail early."""
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise HttpError(415, "a compressed body is not read: send it as it is")
    if media_type == cloudevents.CONTENT_TYPE:
        return "structured"
    if media_type.startswith("application/cloudevents"):
        raise HttpError(415, f"send one event a request, as {cloudevents.CONTENT_TYPE}")
    if any(name.startswith("ce-") for name in headers):
        return "binary"
    if not is_json(media_type):
        raise HttpError(415, f"send JSON with `Content-Type: {JSON}`, or a CloudEvent")
    return "plain"


def message_of(
    channel: str,
    declared: MessageType | None,
    headers: Mapping[str, str],
    body: bytes,
    caller: str,
    signed_id: str | None,
    kept_headers: Iterable[str] = (),
) -> Outgoing:
    mode = mode_of(headers)
    try:
        if mode == "structured":
            envelope = cloudevents.from_structured(body, channel)
        elif mode == "binary":
            envelope = _binary(channel, headers, body)
        else:
            envelope = _plain(
                channel, declared, body, caller, signed_id or unquoted(headers.get(KEY_HEADER, ""))
            )
        if signed_id and mode == "binary" and envelope.id != signed_id:
            raise InvalidMessage("ce-id differs from webhook-id: the signature must cover the event's id")
        copied = {name: headers[name] for name in (*_TRACING, *kept_headers) if name in headers}
        kept = {
            name: each
            for name, each in {**copied, **envelope.headers}.items()
            if not is_internal_header(name)
        }
        if caller != ANYONE:
            kept[CALLER] = caller.removeprefix(f"{ANYONE}:")
        if envelope.source != caller and re.match(f"{ANYONE}($|:(?!//))", envelope.source):
            raise InvalidMessage("this source stands for another caller: use one of your own")
        # A caller must not jump the queue, or spend another tenant's turns and limits.
        envelope = msgspec.structs.replace(envelope, headers=kept, tenant=None, priority=None)
        outgoing = prepare(envelope, caller, {})
    except InvalidMessage as error:
        raise HttpError(400, str(error)) from None
    if declared:
        outgoing.priority = declared.priority
        _check_type(declared, outgoing)
    if signed_id and mode == "binary" and outgoing.scope:
        outgoing.scope = caller  # ce-source is not signed, so a replay could change it.
    return outgoing


def _plain(channel: str, declared: MessageType | None, body: bytes, caller: str, id: str) -> Envelope:
    if not id and not (declared and declared.id_fields):
        raise InvalidMessage("send an Idempotency-Key header, so that a duplicate request is recognised")
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        msgspec.json.decode(body.decode(), type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        raise InvalidMessage(f"the body is not JSON in UTF-8: {error}") from None
    return Envelope(
        id=id or "its own",
        channel=channel,
        type=declared.name if declared else channel,
        source=caller,
        body=body,
        version=declared.version if declared else 1,
    )


def _binary(channel: str, headers: Mapping[str, str], body: bytes) -> Envelope:
    for name in ("ce-specversion", "ce-id", "ce-source", "ce-type"):
        if not headers.get(name):
            raise InvalidMessage(f"a CloudEvent in binary mode needs the header {name}: add it")
    attributes = {
        name: unquote_to_bytes(unquoted(value).encode("latin-1"))
        for name, value in headers.items()
        if name.startswith("ce-") and not is_internal_header(name[3:])
    }
    native = {"datacontenttype": headers.get("content-type")}
    for name, value in attributes.items():
        try:
            if "\0" in value.decode():
                raise InvalidMessage(f"the header {name} has a NUL character: leave it out")
        except UnicodeDecodeError:  # A broker's message is kept whatever it holds, but a caller can be told.
            raise InvalidMessage(f"the header {name} is not UTF-8 text: encode it so") from None
    received = wire.read(wire.Arrival(channel, body or None, attributes, native, source=""))
    if received.problem:
        raise InvalidMessage(received.problem)
    return received.envelope


def _check_type(declared: MessageType, outgoing: Outgoing) -> None:
    """Validate the body now, since an error response helps the caller more than a dead letter would."""
    if outgoing.type != declared.name and type_named(outgoing.type):
        raise HttpError(422, f"this channel takes the type {declared.name}, not {outgoing.type}")
    if outgoing.version > declared.version:
        return  # The message will wait for a deploy that can read its version.
    try:
        message = declared.decode(outgoing.body, outgoing.version)
        declared.key_of(message)
        declared.id_of(message)
        outgoing.tenant = declared.tenant_of(message)
    except InvalidMessage as error:
        raise HttpError(422, str(error)) from None
