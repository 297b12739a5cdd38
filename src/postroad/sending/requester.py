"""A request from outside any handler. The caller reads its reply from the log, and so registers nothing."""

import hashlib
from contextlib import suppress
from types import NoneType
from typing import Any

from postroad.core.coroutines import IOMode
from postroad.core.durations import Duration, seconds
from postroad.core.errors import InvalidMessage, PostroadError, StoreUnavailable
from postroad.core.handlers.functions import union_members
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import (
    ERASED,
    ERASURE_SOURCE,
    REPLY_TO,
    Outgoing,
    SendOptions,
    add_headers,
    prepare,
)
from postroad.core.messages.replies import (
    TOKEN,
    UNTYPED_REPLY,
    Done,
    Fault,
    RequestFailed,
    RequestTimeout,
    reply_channel,
)
from postroad.core.messages.types import message_type, type_named
from postroad.core.runs.unit_of_work import current_work, sending_refusal
from postroad.core.serialization.canonical import canonical_bytes
from postroad.sending.sender import Sender


class Request:
    def __init__(
        self, sender: Sender, message: object, reply: Any, timeout: Duration, options: SendOptions
    ) -> None:
        if refusal := sending_refusal.get():
            raise refusal()
        if (work := current_work.get()) and work.open:
            raise PostroadError(
                "a handler's messages leave when it commits, so it cannot wait for a reply: "
                "use ctx.send(message, reply_to=...), and take the reply in another handler"
            )
        self._sender, self._service = sender, sender.service
        self._channel = reply_channel(sender.service.name)
        classes = () if reply is None else union_members(reply)
        expected = (message_type(Done if each is NoneType else each) for each in classes)
        self._expected = {each.name: each for each in expected}
        self._timeout = seconds("timeout=", timeout, InvalidMessage)
        self._request = request = prepare(message, sender.service.name, options, unknown="command")
        if work:
            work.pass_on(request)
        if request.kind == "event":
            raise InvalidMessage(
                f"{request.type} is an event, with any number of repliers: use scatter_gather"
            )
        if options.get("reply_to") is not None:
            raise InvalidMessage("request waits for the reply itself: leave reply_to= out, or use send")
        add_headers(request, {REPLY_TO: self._channel})

    async def run(self, io_mode: IOMode) -> Any:
        pauses = self._service.polling(self._timeout)
        await io_mode.call(self._send)
        for pause in pauses:
            await io_mode.sleep(pause)
            if reply := await io_mode.call(self._find_reply):
                return self._read(reply)
        raise self._timed_out()

    def _send(self) -> None:
        request = self._request
        if hooks := self._service.send_hooks:
            hooks.add_defaults(request)
        self._token = _token_of(request)  # A hook may have given it its tenant.
        add_headers(request, {TOKEN: self._token})
        self._sender.append([request], wait=self._timeout)

    def _find_reply(self) -> Envelope | None:
        with suppress(StoreUnavailable):
            return self._service.store.log.latest_reply(self._request, self._channel, self._token)
        return None

    def _read(self, reply: Envelope) -> Any:
        if ERASED in reply.headers:
            request = self._request
            raise RequestFailed(Fault(request.id, request.type, ERASURE_SOURCE, "erased", "erased"))
        if reply.type == message_type(Fault).name:
            raise RequestFailed(message_type(Fault).decode(reply.body))
        name = reply.type
        if name == UNTYPED_REPLY and len(self._expected) == 1:
            [name] = self._expected
        if self._expected and name not in self._expected:
            wanted = " or ".join(map(repr, self._expected))
            raise InvalidMessage(f"the reply is a {name!r}, and the caller expects {wanted}")
        declared = self._expected.get(name) or type_named(name)
        if declared is None:
            return reply
        return None if declared.cls is Done else declared.decode(reply.body, reply.version)

    def _timed_out(self) -> RequestTimeout:
        return RequestTimeout(
            f"no reply to {self._request.type} {self._request.id} within {self._timeout:g} s. "
            "It is kept and may still be handled: ask again with the same id to get its reply"
        )


def _token_of(request: Outgoing) -> str:
    """A duplicate is not handled again. It has the same token, so it gets the original's reply."""
    identity = "\0".join([request.channel, request.scope, request.id, ""]).encode()
    if request.tenant:
        identity += f"{request.tenant}\0".encode()
    return hashlib.sha256(identity + canonical_bytes(request.body or b"")).hexdigest()[:32]
