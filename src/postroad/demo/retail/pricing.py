"""Three suppliers are asked for a price. Those that answer by the deadline are ranked."""

from dataclasses import dataclass

from postroad import Answers, Handlers, command, document
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import PlaceOrder, PricedOrder, Units
from postroad.demo.retail.settings import QUOTES_DEADLINE

handlers = Handlers()


@command("retail.quotes.ask")
@dataclass
class AskPrice:
    requisition: str
    units: Units


@document("retail.quotes.given")
@dataclass
class Quote:
    supplier: str
    cents: int


@handlers.scatter_gather(
    recipients=["retail.quotes.north", "retail.quotes.south", "retail.quotes.west"],
    ask=lambda order: AskPrice(order.requisition, order.units),
    timeout=QUOTES_DEADLINE,
)
def compare_prices(order: PlaceOrder, answers: Answers[Quote], db: Db) -> PricedOrder:
    quotes = sorted(answers.replies.values(), key=lambda quote: quote.cents)
    for quote in quotes:
        sql(db, "insert into quote values (?, ?, ?)", order.requisition, quote.supplier, quote.cents)
    return PricedOrder(order.requisition, order.centre, order.units, [quote.supplier for quote in quotes])
