"""The faults that the store itself sends, for requests that no handler will answer."""

import hashlib
from collections.abc import Sequence

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages.delivery import Reason
from postroad.core.messages.outgoing import REPLY_TO, Outgoing
from postroad.core.messages.replies import TOKEN, Dropped, fix_id
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.faults import faults_for, for_cancelled
from postroad.stores.protocol import SentMessage
from postroad.stores.sql import Queries, json_text

QUERIES = Queries(__file__)


def requester(headers: str | None) -> tuple[object, object]:
    """The return address and the token."""
    decoded = decode_headers(headers)
    return decoded.get(REPLY_TO), decoded.get(TOKEN)


def for_refused(request: Outgoing, reason: Reason | Dropped, error: str) -> list[Outgoing]:
    """For a duplicate or a conflict. If it comes once more, its fault is a duplicate too."""
    faults = faults_for(request, reason, error)
    for fault in faults:
        identity = [request.channel, request.scope, request.id, request.tenant, requester(request.headers)]
        # The prefix sorts it before the reply that an operator's retry of a conflict gives.
        fix_id(fault, f"0-{hashlib.sha256(msgspec.json.encode([reason, identity])).hexdigest()[:32]}")
    return faults


def for_withdrawn(db: DbapiConnection, numbers: Sequence[int], is_cleanup: bool = False) -> list[Outgoing]:
    return for_cancelled(_requests(db, numbers), is_cleanup)


def for_replaced(db: DbapiConnection, numbers: Sequence[int], replacement: Outgoing) -> list[Outgoing]:
    """A requester that has replaced its own request gets the reply to the new one."""
    others = [
        each for each in _requests(db, numbers) if requester(each.headers) != requester(replacement.headers)
    ]
    return [fault for each in others for fault in faults_for(each, "superseded", "superseded")]


def for_conversation(db: DbapiConnection, numbers: Sequence[int]) -> list[Outgoing]:
    """For the withdrawn messages of a cancelled conversation."""
    awaited = [number for (number,) in db.execute(QUERIES.still_awaited, [json_text(numbers)])]
    return for_withdrawn(db, awaited, is_cleanup=True)


def _requests(db: DbapiConnection, numbers: Sequence[int]) -> list[SentMessage]:
    return [SentMessage(*row) for row in db.execute(QUERIES.requests, [json_text(numbers)])]
