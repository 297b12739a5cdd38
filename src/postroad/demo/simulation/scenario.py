"""What the outside world does. The suppliers follow this scenario, and the audit checks against it."""

from enum import Enum, auto
from random import Random

from postroad.demo.retail.catalogue import Category, Centre, Product, Supplier
from postroad.demo.retail.messages import Units, requisition_of


def _gs1(number: int) -> str:
    """A GLN or GTIN with its check digit. GS1 keeps prefixes 02 and 20 for use inside a company."""
    digits = f"{number:012}"
    return f"{digits}{-sum(int(digit) * (3 if at % 2 else 1) for at, digit in enumerate(digits)) % 10}"


SUPPLIERS = [
    Supplier("north", "North Wholesale", "edifact", _gs1(200_000_000_001), "C-100"),
    Supplier("south", "South Wholesale", "ubl", _gs1(200_000_000_002), "C-200"),
    Supplier("west", "West Wholesale", "portal", _gs1(200_000_000_003), "C-300"),
]
CENTRES = [
    Centre("dc-1", _gs1(200_000_000_011), "1 Depot Road"),
    Centre("dc-2", _gs1(200_000_000_012), "Lagerstraße 2"),
]
_SHELVES = {"dairy": "chilled", "juice": "chilled", "pasta": "dry", "tea": "dry"}
CATEGORIES = [  # children first
    *(Category(shelf, aisle) for shelf, aisle in _SHELVES.items()),
    Category("chilled", "food"),
    Category("dry", "food"),
    Category("food", None),
]
PRODUCTS = [
    Product(_gs1(20_000_000_000 + n), f"{shelf} no. {n}", SUPPLIERS[n % 3].id, shelf, 100 + n, listed=n > 0)
    for n, shelf in enumerate([*_SHELVES] * 50)
]
DELISTED_ITEM, UNKNOWN_ITEM = PRODUCTS[0].item, _gs1(29_999_999_999)
FIRST_REQUISITION = 1001
FILE_PREFIXES = tuple(f"{supplier.id}_order_" for supplier in SUPPLIERS)  # other files are the user's


class Case(Enum):
    """Requisitions cycle through these cases, so that a short run shows them all."""

    PLAIN = auto()
    REFUSED_AT_FIRST = auto()
    LINE_UNANSWERED = auto()
    SLOW_DESPATCH = auto()
    UNKNOWN_PRODUCT = auto()
    SLOW_QUOTE = auto()
    AMENDED = auto()
    CONFIRMED_TWICE = auto()
    SHORT_DELIVERY = auto()
    PAST_CUT_OFF = auto()
    DELISTED_PRODUCT = auto()


def case_of(requisition: str) -> Case:
    return list(Case)[(int(requisition) - FIRST_REQUISITION) % len(Case)]


def needs(requisition: str) -> Units:
    random = Random(requisition)
    items = [product.item for product in random.sample(PRODUCTS[1:], random.randint(3, 6))]
    odd = {Case.UNKNOWN_PRODUCT: [UNKNOWN_ITEM], Case.DELISTED_PRODUCT: [DELISTED_ITEM]}
    return {item: 12 * random.randint(1, 9) for item in items + odd.get(case_of(requisition), [])}


def price(supplier: str, requisition: str) -> int:
    """The suppliers take turns at being the cheapest."""
    rank = ([each.id for each in SUPPLIERS].index(supplier) - int(requisition)) % len(SUPPLIERS)
    return sum(needs(requisition).values()) * (150 + 5 * rank)


def is_slow(supplier: str, requisition: str) -> bool:
    """The slow supplier is the cheapest one, so that missing the deadline changes the winner."""
    best = min(price(each.id, requisition) for each in SUPPLIERS)
    return case_of(requisition) is Case.SLOW_QUOTE and price(supplier, requisition) == best


def answers(order: str, ordered: Units) -> list[Units]:
    """The supplier's confirmation, and then its amendments."""
    case, (first, *others) = case_of(requisition_of(order)), ordered
    if case is Case.REFUSED_AT_FIRST and order.endswith("-1"):
        return [dict.fromkeys(ordered, 0)]
    if case is Case.LINE_UNANSWERED:
        return [{item: ordered[item] for item in others}]
    if case is Case.SHORT_DELIVERY:
        return [ordered | dict.fromkeys(others[:1], 0) | {first: ordered[first] // 2}]
    if case is Case.AMENDED:
        return [ordered, {first: ordered[first] // 4}, {first: ordered[first] // 2}]
    return [ordered]


def promised(order: str, ordered: Units) -> Units:
    """Each line's quantity after the supplier's last amendment."""
    return {item: quantity for version in answers(order, ordered) for item, quantity in version.items()}
