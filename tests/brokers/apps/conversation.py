"""A front and a back service that exchange requests, splits and tenders."""

import os
from dataclasses import dataclass

from postroad import Answers, Envelope, Group, Reject, Retry, command, document, event
from tests.brokers.apps.common import add_roles, new_bus, record
from tests.support.database import connection_type

NS = os.environ["NAMESPACE"]
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()
bus.max_hops = 10


@command(f"{NS}.ask")
@dataclass
class Ask:
    number: int


@document(f"{NS}.answer")
@dataclass
class Answer:
    number: int


@command(f"{NS}.unheard")
@dataclass
class Unheard: ...


@command(f"{NS}.slow")
@dataclass
class Slow: ...


@command(f"{NS}.order")
@dataclass
class Order:
    lines: list[int]


@event(f"{NS}.line")
@dataclass
class Line:
    number: int


@event(f"{NS}.picked")
@dataclass
class Picked:
    number: int


@command(f"{NS}.tender")
@dataclass
class Tender:
    number: int


@command(f"{NS}.ping")
@dataclass
class Ping: ...


@command(f"{NS}.pong")
@dataclass
class Pong: ...


def front():
    @bus.splitter
    def lines(order: Order) -> list[Line]:
        return [Line(number) for number in order.lines]

    @bus.aggregator(timeout=600)
    def gather(group: Group[Picked], db: Db):
        record(db, "group", [picked.number for picked in group])

    @bus.scatter_gather(recipients=[f"{NS}.supplier"], timeout=600)
    def choose(tender: Tender, answers: Answers[Answer], db: Db):
        record(db, "offers", [answer.number for answer in answers.replies.values()])

    @bus.handler
    def pong(_: Pong) -> Ping:
        return Ping()


def back():
    @bus.handler
    def answer(ask: Ask) -> Answer:
        if ask.number < 0:
            raise Reject("too small")
        return Answer(ask.number * 2)

    @bus.handler(on=f"{NS}.supplier")
    def offer(tender: Envelope) -> Answer:
        return Answer(tender.data["number"] + 1)

    @bus.handler(retry=Retry(delay=600, max_delay=600))
    def slow(_: Slow):
        raise OSError

    @bus.handler
    def pick(line: Line) -> Picked:
        return Picked(line.number * 10)

    @bus.handler
    def ping(_: Ping) -> Pong:
        return Pong()


add_roles(globals())
