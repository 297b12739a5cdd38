"""UBL: Order goes out, and OrderResponse or OrderResponseSimple comes in."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Unpack
from xml.etree.ElementTree import Element, SubElement, tostring

from postroad import InvalidMessage
from postroad.demo.retail.documents.model import (
    ALREADY_DELIVERED,
    ORDER_CODES,
    OUR_GLN,
    Confirmation,
    ConfirmedLine,
    Status,
    SupplierOrder,
    by_order,
    line_status,
)
from postroad.endpoints import File
from postroad.formats import ReadSettings, read_xml

_SCHEMA = "urn:oasis:names:specification:ubl:schema:xsd"
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)")
_INDICATORS: dict[str, Status] = {"true": "accepted", "1": "accepted", "false": "rejected", "0": "rejected"}
_ACKNOWLEDGED = "AB"
# Maps UBL's line statuses to EDIFACT's codes. "nostatus" means that the line is accepted as ordered.
_LINE_WORDS = {"nostatus": "5", "added": "1", "revised": "3", "cancelled": "2", "disputed": "7"}


def write_order(order: SupplierOrder) -> bytes:
    root = new_document("Order", order.order, order.issued.isoformat())
    add(root, "Contract/ID", order.supplier.contract)
    add(root, "BuyerCustomerParty/Party/EndpointID", OUR_GLN)
    add(root, "SellerSupplierParty/Party/EndpointID", order.supplier.gln)
    place = add(root, "Delivery/DeliveryLocation")
    add(place, "ID", order.centre.gln)
    add(place, "Address/AddressLine/Line", order.centre.address)
    for line in order.lines:
        item = add(root, "OrderLine/LineItem")
        add(item, "ID", line.number)
        add(item, "Quantity", line.quantity)
        add(item, "Item/StandardItemIdentification/ID", line.item)
    return as_bytes(root)


def new_document(kind: str, id: str, issued: str) -> Element:
    root = Element(kind, xmlns=f"{_SCHEMA}:{kind}-2")
    root.set("xmlns:cac", f"{_SCHEMA}:CommonAggregateComponents-2")
    root.set("xmlns:cbc", f"{_SCHEMA}:CommonBasicComponents-2")
    add(root, "UBLVersionID", "2.1")
    add(root, "ID", id)
    add(root, "IssueDate", issued)
    return root


def add(parent: Element, path: str, value: object = None) -> Element:
    """Add nested elements. UBL puts elements with a value in the `cbc` namespace, and containers in `cac`."""
    for name in path.split("/"):
        parent = SubElement(parent, f"cac:{name}")
    if value is not None:
        parent.tag, parent.text = f"cbc:{name}", str(value)
    return parent


def as_bytes(root: Element) -> bytes:
    content: bytes = tostring(root, "utf-8", xml_declaration=True)
    return content


def read_confirmations(file: File, **settings: Unpack[ReadSettings]) -> list[Confirmation]:
    root = read_xml(file.content, encoding=settings.get("encoding"))
    if root.tag == "OrderResponseSimple":
        if not (status := _INDICATORS.get((_text(root, "AcceptedIndicator") or "").lower())):
            raise InvalidMessage("its AcceptedIndicator must be true or false")
    elif root.tag == "OrderResponse":
        status = ORDER_CODES.get((_text(root, "OrderResponseCode") or "").upper())
    else:
        raise InvalidMessage(f"it is a document of type {root.tag[:40]}, where an OrderResponse belongs")
    orders = [_text(reference, "ID") for reference in root.findall("OrderReference")]
    lines = [
        (_text(line, "OrderLineReference/OrderReference/ID"), _line(line, status))
        for line in root.findall("OrderLine")
    ]
    if (_text(root, "OrderResponseCode") or "").upper() == _ACKNOWLEDGED:
        # The order is only received, so a line that repeats its quantity promises nothing.
        lines = [(order, line if line.status else replace(line, quantity=None)) for order, line in lines]
    return by_order(Confirmation(file.name, None, status=status), orders, lines)


def _line(line: Element, whole: Status | None) -> ConfirmedLine:
    code = _text(line, "LineItem/LineStatusCode")
    status = line_status(code and _LINE_WORDS.get(code.lower(), code), whole)
    if whole == "rejected" and (code or "").lower() == "nostatus":
        status = whole
    number = _text(line, "OrderLineReference/LineID", "LineItem/ID")
    part = "LineItem"
    if line.find("SellerSubstitutedLineItem") is not None and status != "rejected":
        # The seller offers different goods.
        part, status, number = "SellerSubstitutedLineItem", "changed", None
    kinds = "Standard", "Buyers", "Sellers"
    item = _text(line, *(f"{part}/Item/{kind}ItemIdentification/ID" for kind in kinds))
    written = _text(line, f"{part}/Quantity")
    if written and not _DECIMAL.fullmatch(written):
        raise InvalidMessage(f"a Quantity is {written[:40]!r}: UBL writes numbers as 1234.5")
    quantity = Decimal(written) if written else None
    if code == ALREADY_DELIVERED and not quantity:
        quantity = None  # Zero is what is left to deliver, and does not refuse the line.
    # A rejected line may still state the quantity that was ordered.
    return ConfirmedLine(item, None if quantity and status == "rejected" else quantity, status, number)


def _text(element: Element, *paths: str) -> str | None:
    return next(filter(None, (element.findtext(path, "").strip() for path in paths)), None)
