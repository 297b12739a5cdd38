from html.parser import HTMLParser

TOKEN, READ_ONLY = "a-token-that-may-act", "a-token-that-only-looks"
CARD = "4111-1111"

SHOP = """
@command("orders.place", key="customer", id="number", sensitive="card")
@dataclass
class Place:
    number: str
    customer: str
    item: str = "tea"
    card: str = "4111-1111"

@event("orders.placed", key="customer")
@dataclass
class Placed:
    customer: str
    item: str

@event("items.listed", key="item")
@dataclass
class Listed:
    item: str

@event("parcels.packed", key="customer")
@dataclass
class Packed:
    customer: str
    number: int

bus = Bus("shop")
sold_out = {"gold"}

@bus.handler(retry=Retry(attempts=1))
def place(order: Place) -> Placed:
    if order.item.split()[0] in sold_out:
        raise LookupError(f"no {order.item} for order {order.number}, paid with {order.card}")
    if order.item.startswith("new"):
        raise Wait(Listed, order.item)
    with open(HERE / "placed", "a") as file:
        print(order.number, order.item, order.card, file=file)
    return Placed(order.customer, order.item)

@bus.handler
def ship(event: Placed) -> None:
    pass

@bus.handler(on="orders.suspect", to="orders.vetted")
def vet(order: Place) -> Place | None:
    return None if order.item == "fake" else order

@bus.aggregator(by="customer", size=3, unique="number", timeout=3600)
def load(group: Group[Packed]) -> None:
    pass
"""


class Page(HTMLParser):
    """A response as a browser would read it."""

    def __init__(self, response, status=200):
        super().__init__()
        self.elements, self._words = [], []
        self.feed(response.text.partition("</head>")[2])
        self.text = " ".join("".join(self._words).split())
        assert response.status_code == status, self.text

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._words.append(" ")

    def handle_data(self, data):
        self._words.append(data)

    def values(self, attribute, containing=""):
        found = (attributes.get(attribute) for _, attributes in self.elements)
        return [value for value in found if value and containing in value]


def placed(project):
    file = project.folder / "placed"
    return file.read_text().splitlines() if file.exists() else []
