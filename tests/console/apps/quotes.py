"""A flow that annotations do not show: a `ctx.send`, replies, and channels that are named at run time."""

from dataclasses import dataclass

from postroad import Answers, Bus, Context, command, document, event


@command("orders.take")
@dataclass
class Take:
    customer: str


@command("orders.price")
@dataclass
class Price:
    customer: str


@document("quotes.given")
@dataclass
class Quote:
    cents: int


@event("orders.priced")
@dataclass
class Priced:
    customer: str


@event("doors.opened")
@dataclass
class Opened:
    pass


bus = Bus("shop")


@bus.handler
def take(order: Take, ctx: Context) -> None:
    ctx.send(Price(order.customer))


@bus.scatter_gather(recipients=["quotes.north", "quotes.south"], timeout=3600)
def compare(order: Price, answers: Answers[Quote]) -> Priced:
    return Priced(order.customer)


@bus.handler(on="quotes.north")
def north(order: Price) -> Quote:
    return Quote(1)


@bus.handler(on="quotes.south")
def south(order: Price) -> Quote:
    return Quote(2)


@bus.handler
def notify(event: Priced, ctx: Context) -> None:
    ctx.send(event, to=f"customers.{event.customer}")


@bus.handler
def file(event: Priced) -> None:
    pass


@bus.handler
def count(event: Opened) -> None:
    pass
