"""The content of orders, confirmations and despatch advices, independent of their format."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from typing import Literal, Self, Unpack

from postroad import InvalidMessage, document
from postroad.demo.retail.catalogue import Centre, Supplier
from postroad.demo.retail.messages import Units
from postroad.endpoints import File
from postroad.formats import ReadSettings

OUR_GLN = "2000000000008"

_CODE = re.compile("[^\0-\x1f\x7f-\x9f]{1,70}")

Status = Literal["accepted", "changed", "rejected"]

ALREADY_DELIVERED = "42"

# UN/EDIFACT's code lists, which UBL's profiles use too: 1229 for a line, 1225 and 4343 for a whole order.
LINE_CODES: dict[str, Status | None] = {
    **dict.fromkeys(["5", "11", ALREADY_DELIVERED], "accepted"),
    **dict.fromkeys(["1", "3", "6", "24"], "changed"),
    **dict.fromkeys(["2", "7", "10"], "rejected"),
    "4": None,
}
ORDER_CODES: dict[str, Status] = {
    **dict.fromkeys(["29", "AP", "AD"], "accepted"),
    **dict.fromkeys(["4", "28", "30", "34", "AC", "CA"], "changed"),
    **dict.fromkeys(["1", "27", "RE", "RJ"], "rejected"),
}


@dataclass
class OrderLine:
    number: int
    item: str
    quantity: int


@document("retail.orders.outgoing", key="order")
@dataclass
class SupplierOrder:
    """An order, with only the data that a supplier may see."""

    order: str
    issued: date
    supplier: Supplier
    centre: Centre
    lines: list[OrderLine]


@dataclass
class ConfirmedLine:
    """A field is None if the file does not give it."""

    item: str | None
    quantity: Decimal | None
    status: Status | None
    number: str | None = None  # The line's number in the order.

    def __post_init__(self) -> None:
        _check_code("item", self.item)
        if self.quantity is not None and not (self.quantity.is_finite() and 0 <= self.quantity < 10**9):
            raise InvalidMessage(f"the quantity is {self.quantity}: give one from 0 to 999,999,999")

    def answers(self, ordered: OrderLine) -> bool:
        if self.quantity is None and self.status is None:
            return False
        if self.item:
            return self.item == ordered.item
        return (self.number or "").lstrip("0") == str(ordered.number)

    def promised(self, ordered: OrderLine) -> Decimal:
        if self.status == "rejected":
            return Decimal()
        return Decimal(ordered.quantity) if self.quantity is None else self.quantity


@document("retail.confirmations.read", key="order")
@dataclass
class Confirmation:
    file: str
    order: str | None
    version: int = 1
    status: Status | None = None  # The status of the whole order.
    lines: list[ConfirmedLine] = field(default_factory=list)

    def __post_init__(self) -> None:
        _check_code("order", self.order)
        if not 1 <= self.version < 10**9:
            raise InvalidMessage(f"the version is {self.version}: count versions from 1")


@document("retail.inbox.read")
@dataclass
class Reading:
    """The confirmations in a file, and the errors found in it."""

    confirmations: list[Confirmation]
    faults: list[str]

    @classmethod
    def of(
        cls, file: File, read: Callable[..., Iterable[Confirmation | str]], **settings: Unpack[ReadSettings]
    ) -> Self:
        """`read` yields confirmations and error texts, and raises if the whole file is unusable."""
        try:
            found = list(read(file, **settings))
        except InvalidMessage as error:
            return cls([], [f"{file.name} is refused whole: {error}"])
        if not found:
            return cls([], [f"{file.name} holds no confirmation"])
        faults = [f"{file.name}, {each}" for each in found if isinstance(each, str)]
        return cls([each for each in found if isinstance(each, Confirmation)], faults)


@document("retail.despatch.advice", key="order", id=("order", "number"))
@dataclass
class DespatchAdvice:
    order: str
    number: str
    units: Units


def _check_code(name: str, code: str | None) -> None:
    if code is not None and not _CODE.fullmatch(code):
        raise InvalidMessage(f"the {name} is {code[:80]!r}: write one line of up to 70 characters")


def line_status(code: str | None, whole: Status | None) -> Status | None:
    """A line without a status inherits the order's, except "changed", which does not say which lines."""
    if code is not None and code not in LINE_CODES:
        raise InvalidMessage(f"a line's status code is {code[:40]!r}: ask the supplier what it means")
    return LINE_CODES.get(code or "") or (None if whole == "changed" else whole)


def by_order(
    heading: Confirmation, named: Iterable[str | None], lines: Iterable[tuple[str | None, ConfirmedLine]]
) -> list[Confirmation]:
    """Split a document into a confirmation for each order, whether `named` in the heading or on a line."""
    orders = [*dict.fromkeys(named)] or [None]
    found: dict[str | None, list[ConfirmedLine]] = {}
    for order, line in lines:
        if order is None and len(orders) > 1:
            raise InvalidMessage("it answers several orders: name one on each line")
        found.setdefault(order or orders[0], []).append(line)
    return [replace(heading, order=order, lines=found.get(order, [])) for order in found or orders]
