"""Request and reply as messages: the return address, the reply's correlation, and the fault."""

from dataclasses import dataclass

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage, PostroadError
from postroad.core.messages.envelope import Headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import REPLIER, REPLY_TO, Outgoing, add_headers, prepare
from postroad.core.messages.topics import OUTSIDE_REPLIES, check_channel
from postroad.core.messages.types import document
from postroad.core.runs.delivery import Delivery, Reason, Transition

TOKEN = "postroadtoken"  # on a request: what its sender will know the reply by
ANSWERS = "postroadanswers"  # on a reply: that token


@document("postroad.fault")
@dataclass(frozen=True)
class Fault:
    """Comes to the return address instead of a reply, when a request becomes a dead letter."""

    request_id: str
    request_type: str
    replier: str  # as "bus/subscription"
    reason: Reason
    error: str


@document("postroad.done")
@dataclass(frozen=True)
class Done:
    """The reply of a handler that returned nothing, to a sender that waits for it."""


class RequestFailed(PostroadError):
    """The request became a dead letter. `fault` says where and why."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        fault = self.fault
        return f"{fault.request_type} is a dead letter ({fault.reason}) at {fault.replier}: {fault.error}"


class RequestTimeout(PostroadError, TimeoutError):
    """No reply came in time. The request is kept, and may still be handled."""


def outside_channel(bus: str) -> str:
    """Where the replies to `bus.request` go. They rest in the log, as events that nobody subscribes to."""
    return OUTSIDE_REPLIES + bus


def return_address(request: Delivery) -> Headers:
    """The headers that let another message be answered in this one's place."""
    headers = request.headers
    return {name: headers[name] for name in (REPLY_TO, TOKEN) if name in headers}


def addressed(message: Outgoing, request: Delivery, replier: str) -> Outgoing:
    """A copy of the message for the request's return address. Every reply has an id of its own."""
    headers = request.headers
    channel, token = check_channel(str(headers[REPLY_TO])), headers.get(TOKEN)
    reply = msgspec.structs.replace(message, id=new_id(), channel=channel, scope=message.source)
    if channel.startswith(OUTSIDE_REPLIES):
        reply.kind = "event"
        reply.id = limits.check_text("reply's id", f"{token}:{reply.id}")  # found by the identity index
    elif channel != message.channel:
        reply.kind = "document"
    add_headers(reply, {REPLIER: replier} | ({} if token is None else {ANSWERS: token}))
    return reply


def fault_for(request: Delivery, transition: Transition, bus: str, subscription: str) -> list[Outgoing]:
    if transition.reason is None or REPLY_TO not in request.headers:
        return []
    replier = f"{bus}/{subscription}"
    try:
        fault = prepare(
            Fault(request.id, request.type, replier, transition.reason, transition.error or ""),
            bus,
            {},
            request,
        )
        fault.key = request.message_key
        return [addressed(fault, request, replier)]
    except InvalidMessage:
        return []  # the return address is no channel, and the dead letter must be kept all the same
