"""EDIFACT: ORDERS goes out, and ORDRSP and DESADV come in."""

from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Unpack

from postroad import InvalidMessage
from postroad.demo.retail.documents.model import (
    ORDER_CODES,
    OUR_GLN,
    Confirmation,
    ConfirmedLine,
    DespatchAdvice,
    Status,
    SupplierOrder,
    by_order,
    line_status,
)
from postroad.endpoints import File
from postroad.formats import EdifactMessage, ReadSettings, Segment, SegmentGroup, read_records, to_edifact

_PROMISED = ("QTY+113", "QTY+12", "QTY+145")  # To be delivered, despatched, actual.
_WITHHELD = ("QTY+83", "QTY+182", "QTY+185")  # On back order, cancelled, rejected.


def write_order(order: SupplierOrder) -> bytes:
    segments = [
        Segment.of("BGM", 220, order.order, 9),
        Segment.of("DTM", (137, order.issued.strftime("%Y%m%d"), 102)),
        Segment.of("RFF", ("CT", order.supplier.contract)),
        Segment.of("NAD", "BY", (OUR_GLN, None, 9)),
        Segment.of("NAD", "SU", (order.supplier.gln, None, 9)),
        Segment.of("NAD", "DP", (order.centre.gln, None, 9), order.centre.address),
    ]
    for line in order.lines:
        segments.append(Segment.of("LIN", line.number, None, (line.item, "EN")))
        segments.append(Segment.of("QTY", (21, line.quantity)))
    message = EdifactMessage([*segments, Segment.of("UNS", "S")], type="ORDERS")
    return to_edifact(
        [message], sender=(OUR_GLN, "14"), recipient=(order.supplier.gln, "14"), reference=order.order
    )


def read_confirmations(file: File, **settings: Unpack[ReadSettings]) -> Iterator[Confirmation | str]:
    for record in read_records(file.content, EdifactMessage, name=file.name, **settings):
        try:
            if record.problem:
                raise InvalidMessage(record.problem)
            yield from _confirmations(file.name, record.message)
        except InvalidMessage as error:
            yield f"{record.place}: {error}"


def read_despatch(message: EdifactMessage) -> DespatchAdvice:
    _expect("DESADV", message)
    order, number = message.value("RFF+ON", 1, 2), message.value("BGM", 2)
    if not order or not number or {each.value(1, 2) for each in message.find_all("RFF+ON")} != {order}:
        raise InvalidMessage("a despatch advice needs its own number in BGM, and one order's in RFF+ON")
    units: Counter[str] = Counter()
    for line in message.groups("LIN", until=["CPS"]):
        item, quantity = _item(line), line.number("QTY+12", 1, 2)
        if not item or quantity is None or quantity < 0 or quantity != int(quantity):
            raise InvalidMessage(f"line {line.value('LIN', 1)} needs an item, and a whole number in QTY+12")
        units[item] += int(quantity)
    return DespatchAdvice(order, number, dict(units))


def _expect(type: str, message: EdifactMessage) -> None:
    if message.type != type:
        raise InvalidMessage(f"it is a message of type {message.type}, where {type} belongs")
    if message.test:
        raise InvalidMessage("its interchange is marked as a test, so it promises nothing")


def _confirmations(file: str, message: EdifactMessage) -> list[Confirmation]:
    _expect("ORDRSP", message)
    heading = message.before("LIN")
    status = ORDER_CODES.get(heading.value("BGM", 3) or "") or ORDER_CODES.get(heading.value("BGM", 4) or "")
    version = heading.value("BGM", 2, 2) or "1"
    if not (version.isdecimal() and len(version) < 10):
        raise InvalidMessage(f"BGM gives the version {version[:40]!r}: count versions from 1")
    lines = [(line.value("RFF+ON", 1, 2), _line(line, status)) for line in message.groups("LIN")]
    orders = [reference.value(1, 2) for reference in heading.find_all("RFF+ON")]
    return by_order(Confirmation(file, None, int(version), status), orders, lines)


def _line(line: SegmentGroup, whole: Status | None) -> ConfirmedLine:
    status = line_status(line.value("LIN", 2), whole)
    ordered, quantity = _quantity(line, "QTY+21"), _quantity(line, *_PROMISED)
    # QTY+21 is the ordered quantity. It counts as promised only if the line gives no other quantity.
    if quantity is None and ordered is not None and status != "rejected":
        quantity = ordered - sum(_quantity(line, each) or 0 for each in _WITHHELD)
    if status in (None, "accepted") and ordered is not None and quantity != ordered:
        status = "changed" if quantity else "rejected"
    number = line.value("RFF+ON", 1, 3) or line.value("RFF+LI", 1, 3) or line.value("LIN", 1)
    return ConfirmedLine(_item(line), quantity, status, number)


def _item(line: SegmentGroup) -> str | None:
    return line.value("LIN", 3) or line.value("PIA+5", 2) or line.value("PIA+1", 2)


def _quantity(line: SegmentGroup, *selectors: str) -> Decimal | None:
    """The line's own quantity, or else the sum over its delivery locations and dates."""
    for part in (line.before("LOC").before("SCC"), line):
        for selector in selectors:
            if segments := part.find_all(selector):
                numbers = [number for each in segments if (number := each.number(1, 2)) is not None]
                if len(numbers) < len(segments):
                    raise InvalidMessage(f"{selector} of line {line.value('LIN', 1)} has no number: fix it")
                return sum(numbers, Decimal())
    return None
