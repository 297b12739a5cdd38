"""Tells whoever waits for the reply to an erased request that none will come."""

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import ERASURE_SOURCE, REPLIER, REPLY_TO, SPLIT, Outgoing
from postroad.core.messages.replies import ANSWERS, TOKEN, fault_for, fix_id
from postroad.core.messages.topics import private_channel
from postroad.operations.erasure.search import Search
from postroad.patterns.provenance import Input
from postroad.patterns.splitter import read_stamps
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.messages import StoredMessage


def fault_to(address: Headers, request: Input, type: str, correlation_id: str | None) -> list[Outgoing]:
    """Nothing, unless `address` has a return address."""
    delivery = Delivery.partial(
        message=request.number,
        id=request.id,
        type=type,
        tenant=request.tenant,
        correlation_id=correlation_id,
        encoded_headers=msgspec.json.encode(address).decode(),
    )
    return fault_for(delivery, ERASURE_SOURCE, ERASURE_SOURCE, "erased", "erased")


def faults_for(reader: AdminReader, search: Search, number: int) -> list[Outgoing]:
    """For a request, a reply or a part of a split request that is erased before it was handled."""
    message = reader.messages.get(number)
    assert message
    return _to_own_requester(reader, search, message) + _to_requesters_of_splits(reader, search, message)


def _to_requesters_of_splits(reader: AdminReader, search: Search, part: StoredMessage) -> list[Outgoing]:
    """A split that loses only some parts is still gathered, so this looks for requests that are erased."""
    try:
        addresses = [each.return_address for each in read_stamps(part.headers.get(SPLIT))]
    except InvalidMessage:
        return []
    faults, cause = [], part.cause or 0
    while any(addresses) and cause in search.selected and (earlier := reader.messages.get(cause)):
        sender = search.directory.by_id.get(part.sender or 0)
        if sender and sender.declaration.pattern == "splitter":
            for fault in _fault(search, earlier, addresses.pop()):
                fix_id(fault, f"erased {earlier.number}")  # The requester gets one, however many parts.
                faults.append(fault)
        part, cause = earlier, earlier.cause or 0
    return faults


def _to_own_requester(reader: AdminReader, search: Search, message: StoredMessage) -> list[Outgoing]:
    request, address = message, message.headers
    if REPLY_TO not in address and REPLIER in address:
        request = reader.messages.get(message.cause or 0) or message
        address = {REPLY_TO: message.channel} | ({TOKEN: address[ANSWERS]} if ANSWERS in address else {})
    return _fault(search, request, address)


def _fault(search: Search, request: StoredMessage, address: Headers) -> list[Outgoing]:
    if _is_requester_erased(search, request, address):
        return []
    input = Input(request.number, request.id, request.channel, request.key, request.tenant)
    return fault_to(address, input, request.type, request.correlation_id)


def _is_requester_erased(search: Search, request: StoredMessage, address: Headers) -> bool:
    """Such a pattern is about to be ended, and must not take one more step on the erased data first."""
    sender = search.directory.by_id.get(request.sender or 0)
    if sender is None or sender.id in search.spared or (request.cause or 0) not in search.selected:
        return False
    return address.get(REPLY_TO) == private_channel(sender.bus, sender.name)
