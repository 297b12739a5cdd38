"""Services beside systems that will not change."""

import os
from dataclasses import dataclass

import msgspec

from postroad import Context, Exchange, Queue, Retry, Tombstone, Topic, command, document, event
from tests.brokers.apps.common import add_roles, new_bus, record
from tests.support.database import connection_type
from tests.support.markers import first_time

NS = os.environ["NAMESPACE"]
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()


@event(f"{NS}.opened", key="case")
@dataclass
class Opened:
    case: str
    number: int


@event(f"{NS}.closed", key="case")
@dataclass
class Closed:
    case: str
    number: int


@event(f"{NS}.audited", local=True)
@dataclass
class Audited:
    number: int


@event(f"{NS}.row", key="id")
@dataclass
class Row:
    id: int
    name: str


@event(f"{NS}.step")
@dataclass
class Step:
    number: int


@command(f"{NS}.price")
@dataclass
class Price:
    sku: str


@document(f"{NS}.quote")
@dataclass
class Quote:
    cents: int


def cases():
    @bus.handler
    def follow(change: Opened | Closed, db: Db) -> Audited:
        record(db, change.case, f"{type(change).__name__} {change.number}")
        return Audited(change.number)


def in_a_shared_topic():
    bus.bind(
        Opened | Closed,
        Topic(f"{NS}_crm"),
        direction="in",
        type=lambda raw: {b"open": Opened, b"close": "Closed"}.get(raw.headers["kind"]),
        id=lambda raw: raw.data["number"],
    )


def on_a_fanout_exchange():
    for each in (Opened, Closed):
        bus.bind(each, Exchange(f"{NS}_crm"))


def by_routing_key():
    bus.bind(Opened, Exchange(f"{NS}_crm", os.environ["KEY"] or None), direction="in")
    bus.bind(f"{NS}.misspelt", Queue(f"{NS} nothing"), direction="in")


def rows_among_others():
    bus.bind(
        Row, Topic(f"{NS}_rows"), type=lambda raw: {b"row": Row}.get(raw.headers.get("kind")), unknown="skip"
    )

    @bus.handler
    def forget(change: Row | Tombstone, db: Db):
        record(db, "row", f"delete {change.key}")


def rows():
    bus.bind(Row, Topic(f"{NS}_rows"))

    @bus.handler(retry=Retry(attempts=2, delay=0.5))
    def mirror(change: Row | Tombstone, db: Db):
        if isinstance(change, Row) and first_time(f"failed {change.id}"):
            raise ConnectionError
        record(db, "row", f"delete {change.key}" if isinstance(change, Tombstone) else change.name)


def steps():
    bus.bind(
        Step, Topic(f"{NS}_steps") if "kafka" in os.environ["BROKER"] else Exchange("amq.topic", f"{NS}.*")
    )

    @bus.handler(retry=Retry(attempts=2, delay=0.2))
    def walk(step: Step, ctx: Context, db: Db):
        raw = ctx.raw
        if step.number == 0 and raw.key and first_time(f"failed {raw.key.hex()[:100]}"):
            raise ConnectionError
        assert not any(name.startswith("postroad") for name in ctx.headers)
        record(
            db, raw.key.hex() if raw.key else raw.routing_key, f"{step.number} {raw.headers['trace'].hex()}"
        )


def asks_a_classic_server():
    bus.bind(Price, Queue(f"{NS} prices"), direction="out")

    @bus.handler
    def note_quote(quote: Quote, db: Db):
        record(db, "quote", quote.cents)


def answers_nothing():
    bus.bind(Price, Queue(f"{NS} prices"))

    @bus.handler
    def note_price(price: Price) -> None: ...


def ledger():
    @bus.handler(max_pending=int(os.environ.get("MAX_PENDING", 0)) or None)
    def book(opened: Opened, db: Db):
        record(db, "ledger", opened.number)


def in_a_quorum_queue():
    bus.bind(Opened, Queue(f"{NS} opened"))


def auditor():
    @bus.handler(on=f"{NS}.#")
    def audit(opened: Opened) -> None: ...


class OrderSubmitted(msgspec.Struct, rename="camel"):
    order_id: str
    customer_number: str


@event(f"{NS}.order_submitted", id="message_id", key="message.order_id")
class Submitted(msgspec.Struct, rename="camel"):
    message_id: str
    message: OrderSubmitted


def beside_masstransit():
    bus.bind(Submitted, Exchange(f"{NS}.Contracts:OrderSubmitted"), direction="in")

    @bus.handler
    def take_order(submitted: Submitted, ctx: Context, db: Db):
        record(db, ctx.envelope.key, submitted.message.customer_number)


add_roles(globals())
