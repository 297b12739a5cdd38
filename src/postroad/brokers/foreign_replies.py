"""Turns the reply of a server that is not Postroad, which names only its request, into one of Postroad's."""

import msgspec

from postroad.brokers.protocol import Received
from postroad.core.coroutines import run_now
from postroad.core.messages.outgoing import REPLY_TO, Outgoing, follow
from postroad.core.messages.replies import UNTYPED_REPLY, addressed, fix_id
from postroad.core.messages.types import type_named
from postroad.stores.protocol import Store


def as_reply(store: Store, received: Received, message: Outgoing) -> Outgoing:
    with store.own_transaction(writes=False) as tx:
        sent = [each.as_delivery() for each in run_now(store.with_id(tx, received.answers or ""))]
    requests = [each for each in sent if REPLY_TO in each.headers]
    if len({each.channel for each in requests}) != 1:
        problem = f"it is a reply, and its correlation_id names {len(requests)} requests in this store"
        return msgspec.structs.replace(message, invalid=problem)
    request = requests[0]
    reply = addressed(message, request, f"{message.source}/{request.channel}")
    fix_id(reply, f"reply {request.message}")  # The broker may deliver it again.
    # A server may copy the request's headers to its reply, and so its type.
    if not (received.has_type and type_named(reply.type)) or reply.type == request.type:
        reply.type = UNTYPED_REPLY
    reply.key = reply.key or request.message_key
    follow(reply, request)
    return reply
