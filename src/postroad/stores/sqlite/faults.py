"""The faults that the store itself sends, for requests that no handler will answer."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from postroad.core.messages.delivery import Reason
from postroad.core.messages.outgoing import CLEANUP, REPLY_TO, Outgoing, is_internal_header
from postroad.core.messages.replies import TOKEN, Dropped, fault_for, fix_id
from postroad.drivers.dbapi import DbapiConnection
from postroad.stores.protocol import SentMessage
from postroad.stores.sql import Queries, json_text

QUERIES = Queries(__file__)

_SOURCE = "postroad.store"


def requester(headers: str | None) -> tuple[object, object]:
    """The return address and the token."""
    decoded = _decoded(headers)
    return decoded.get(REPLY_TO), decoded.get(TOKEN)


def for_refused(request: Outgoing, reason: Reason | Dropped, error: str) -> list[Outgoing]:
    """For a duplicate or a conflict. If it comes once more, its fault is a duplicate too."""
    fields = msgspec.structs.asdict(request) | {"number": request.cause}
    faults = _faults(SentMessage._make(fields[name] for name in SentMessage._fields), reason, error)
    for fault in faults:
        identity = [request.channel, request.scope, request.id, request.tenant, requester(request.headers)]
        # The prefix sorts it before the reply that an operator's retry of a conflict gives.
        fix_id(fault, f"0-{hashlib.sha256(msgspec.json.encode([reason, identity])).hexdigest()[:32]}")
    return faults


def for_withdrawn(db: DbapiConnection, numbers: Sequence[int]) -> list[Outgoing]:
    return [fault for each in _requests(db, numbers) for fault in _faults(each, "cancelled", "cancelled")]


def for_replaced(db: DbapiConnection, numbers: Sequence[int], replacement: Outgoing) -> list[Outgoing]:
    """A requester that has replaced its own request gets the reply to the new one."""
    others = [
        each for each in _requests(db, numbers) if requester(each.headers) != requester(replacement.headers)
    ]
    return [fault for each in others for fault in _faults(each, "superseded", "superseded")]


def for_conversation(db: DbapiConnection, numbers: Sequence[int]) -> list[Outgoing]:
    """For the withdrawn messages of a cancelled conversation."""
    awaited = [number for (number,) in db.execute(QUERIES.still_awaited, [json_text(numbers)])]
    faults = for_withdrawn(db, awaited)
    for fault in faults:
        fault.headers = json_text(_decoded(fault.headers) | {CLEANUP: True})
    return faults


def _requests(db: DbapiConnection, numbers: Sequence[int]) -> list[SentMessage]:
    return [SentMessage(*row) for row in db.execute(QUERIES.requests, [json_text(numbers)])]


def _faults(request: SentMessage, reason: Reason | Dropped, error: str) -> list[Outgoing]:
    """The store does not know which headers a bus propagates, so the requester gets all of its own back."""
    if request.kind == "event":
        return []
    faults = fault_for(request.as_delivery(), _SOURCE, _SOURCE, reason, error)
    for fault in faults:
        own = {name: each for name, each in _decoded(request.headers).items() if not is_internal_header(name)}
        fault.headers = json_text(own | _decoded(fault.headers))
    return faults


def _decoded(headers: str | None) -> dict[str, Any]:
    return msgspec.json.decode(headers, type=dict[str, Any]) if headers else {}
