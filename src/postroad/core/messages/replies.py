"""Request-reply: the return address, the correlation of replies, and faults."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, get_args

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage, PostroadError
from postroad.core.messages.delivery import Delivery, Reason
from postroad.core.messages.envelope import Headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import (
    CLEANUP,
    REPLIER,
    REPLY_TO,
    Outgoing,
    add_headers,
    keep_priority,
    prepare,
)
from postroad.core.messages.topics import OUTSIDE_REPLIES, check_channel
from postroad.core.messages.types import document

TOKEN = "postroadtoken"  # on a request: a value by which the requester recognises the reply
ANSWERS = "postroadanswers"  # on a reply: the request's token
# The type of another system's reply, which the requester decodes as the class that it expects.
UNTYPED_REPLY = "postroad.reply"
_TOKEN_PREFIX = "postroad:"
FAULT = "postroad.fault"

# Ways to end that leave no dead letter.
Dropped: TypeAlias = Literal["cancelled", "superseded", "ignored", "erased", "duplicate"]


@document(FAULT)
@dataclass(frozen=True)
class Fault:
    """The message that goes to a request's return address when the request is dead or dropped.

    Attributes:
        request_id: The request's id.
        request_type: The name of the request's message type.
        replier: The subscription that should have replied, as `"bus/subscription"`.
        reason: The dead letter's reason, such as `failed` or `expired`, or else `cancelled`, `superseded`,
            `ignored`, `erased` or `duplicate`. A duplicate has the id of another requester's message.
        error: The text of the last error.
    """

    request_id: str
    request_type: str
    replier: str
    reason: Reason | Dropped
    error: str


@document("postroad.done")
@dataclass(frozen=True)
class Done:
    """The empty reply that a waiting requester gets when the handler returns nothing."""


class RequestFailed(PostroadError):
    """`Bus.request` and `Workflow.request` raise this when the request is dead or cancelled.

    Attributes:
        fault: Where and why the request failed.
    """

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        fault = self.fault
        if fault.reason == "duplicate":
            return f"{fault.request_type} was a duplicate of an earlier message, and was not handled again"
        if fault.reason in get_args(Dropped):
            return f"{fault.request_type} was {fault.reason}"
        return f"{fault.request_type} is a dead letter ({fault.reason}) at {fault.replier}: {fault.error}"


class RequestTimeout(PostroadError, TimeoutError):
    """`Bus.request` raises this when no reply arrives in time.

    The request stays queued and may still be handled. Repeating it with the same id is safe.
    """


class Requester(NamedTuple):
    """Who sent a request. A key's instances follow one another, and each takes only its own replies."""

    key: str
    instance: str = ""
    request: str = ""

    def token(self) -> str:
        return f"{_TOKEN_PREFIX}{self.instance}:{self.request}:{self.key}" if self.instance else self.key

    @classmethod
    def from_token(cls, token: str) -> "Requester":
        if not token.startswith(_TOKEN_PREFIX) or token.count(":") < 3:
            return cls(token)
        _, instance, request, key = token.split(":", 3)
        return cls(key, instance, request)

    @classmethod
    def of(cls, reply: Delivery) -> "Requester":
        if not (token := str(reply.headers.get(ANSWERS, ""))):
            raise InvalidMessage(
                f"it is a reply with no correlation key: echo the request's token as {ANSWERS}"
            )
        return cls.from_token(token)


def reply_channel(bus: str) -> str:
    """Return the channel for replies to `bus.request`. It has no subscribers: the caller polls the log."""
    return OUTSIDE_REPLIES + bus


def return_address(request: Delivery) -> Headers:
    """Return the headers to copy to another message, so that the reply to that one goes to this requester."""
    headers = request.headers
    return {name: headers[name] for name in (REPLY_TO, TOKEN) if name in headers}


def addressed(message: Outgoing, request: Delivery, replier: str) -> Outgoing:
    """Copy a message to the request's return address, with a new id."""
    headers = request.headers
    channel, token = check_channel(str(headers[REPLY_TO])), headers.get(TOKEN)
    reply = msgspec.structs.replace(message, id=new_id(), channel=channel, scope=message.source)
    if channel.startswith(OUTSIDE_REPLIES):
        reply.kind = "event"
        # With the token as the id's prefix, the requester can find the reply in the deduplication index.
        reply.id = limits.check_text("reply's id", f"{token}:{reply.id}")
        add_headers(reply, {CLEANUP: True})  # Its caller is waiting, even if the conversation is cancelled.
    elif channel != message.channel:
        reply.kind = "document"
        requester = Requester.from_token(str(token))
        if requester.request:  # With the workflow's key, the reply need not be queued a second time.
            reply.key = limits.check_text("reply's key", requester.key)
    keep_priority(reply, request)
    add_headers(reply, {REPLIER: replier} | ({} if token is None else {ANSWERS: token}))
    return reply


def fix_id(reply: Outgoing, name: str) -> None:
    """Replace the random part of an addressed reply's id, so that a second such reply is a duplicate."""
    reply.id = f"{reply.id.rpartition(':')[0]}:{name}".lstrip(":")


def fault_for(
    request: Delivery, bus: str, replier: str, reason: Reason | Dropped, error: str
) -> list[Outgoing]:
    if REPLY_TO not in request.headers:
        return []
    try:
        fault = prepare(Fault(request.id, request.type, replier, reason, error), bus, {}, request)
        fault.key = request.message_key
        return [addressed(fault, request, replier)]
    except InvalidMessage:
        return []  # An invalid return address must not prevent the dead letter from being stored.
