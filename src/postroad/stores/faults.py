"""Builds the `Fault` for a request that no handler will answer. PostgreSQL's routines do the same in SQL."""

from collections.abc import Iterable

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages.delivery import Reason
from postroad.core.messages.outgoing import CLEANUP, Outgoing, is_internal_header
from postroad.core.messages.replies import Dropped, fault_for
from postroad.stores.protocol import SentMessage
from postroad.stores.sql import json_text

_SOURCE = "postroad.store"


def faults_for(request: SentMessage | Outgoing, reason: Reason | Dropped, error: str) -> list[Outgoing]:
    """The store does not know which headers a bus propagates, so the requester gets all of its own back."""
    if request.kind == "event":
        return []
    if isinstance(request, Outgoing):  # It has no number, so its cause becomes the fault's.
        fields = msgspec.structs.asdict(request) | {"number": request.cause}
        request = SentMessage._make(fields[name] for name in SentMessage._fields)
    headers = decode_headers(request.headers)
    own = {name: value for name, value in headers.items() if not is_internal_header(name)}
    faults = fault_for(request.as_delivery(), _SOURCE, _SOURCE, reason, error)
    for fault in faults:
        fault.headers = json_text(own | decode_headers(fault.headers))
    return faults


def for_cancelled(requests: Iterable[SentMessage | Outgoing], is_cleanup: bool) -> list[Outgoing]:
    """With `is_cleanup`, no cancellation of their conversation withdraws them."""
    faults = [fault for each in requests for fault in faults_for(each, "cancelled", "cancelled")]
    for fault in faults if is_cleanup else ():
        fault.headers = json_text(decode_headers(fault.headers) | {CLEANUP: True})
    return faults
