"""A bank that runs as several shards, and a shop that answers it."""

import os
from dataclasses import dataclass

from postroad import Answers, Envelope, Group, command, document, event
from tests.brokers.apps.common import add_roles, new_bus, record
from tests.support.database import connection_type

NS = os.environ["NAMESPACE"]
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()


@command(f"{NS}.pay", key="account", id="id")
@dataclass
class Pay:
    id: str
    account: str
    number: int


@event(f"{NS}.paid", key="account")
@dataclass
class Paid:
    account: str
    number: int


@event(f"{NS}.owed", key="account")
@dataclass
class Owed:
    account: str


@command(f"{NS}.line", key="account")
@dataclass
class Line:
    account: str
    order: str


@command(f"{NS}.ask")
@dataclass
class Ask:
    number: int


@command(f"{NS}.tender")
@dataclass
class Tender:
    number: int


@document(f"{NS}.answer")
@dataclass
class Answer:
    number: int


def bank():
    @bus.handler
    def pay(payment: Pay, db: Db) -> Paid:
        record(db, payment.account, payment.number)
        return Paid(payment.account, payment.number)

    @bus.handler
    def owed(event: Owed, db: Db):
        record(db, "owed", event.account)

    @bus.aggregator(by="order", size=lambda _: 1, timeout=600)
    def gather(group: Group[Line], db: Db):
        record(db, "gathered", group.key)

    @bus.scatter_gather(recipients=[f"{NS}.supplier"], timeout=600)
    def choose(tender: Tender, answers: Answers[Answer], db: Db):
        record(db, "offers", [answer.number for answer in answers.replies.values()])


def shop():
    @bus.handler
    def answer(ask: Ask) -> Answer:
        return Answer(ask.number * 2)

    @bus.handler(on=f"{NS}.supplier")
    def offer(tender: Envelope) -> Answer:
        return Answer(tender.data["number"] * 2)


add_roles(globals())
