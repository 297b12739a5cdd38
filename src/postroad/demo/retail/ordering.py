"""An order is completed, stripped of our own costs, and sent in the format that its supplier accepts."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from postroad import Handlers, Wait, document
from postroad.demo.retail import settings
from postroad.demo.retail.catalogue import Centre, Supplier
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.documents import edifact, ubl
from postroad.demo.retail.documents.model import OrderLine, SupplierOrder
from postroad.demo.retail.messages import OrderIssued
from postroad.endpoints import File, FolderSink, HttpClient

handlers = Handlers()


@dataclass
class CostedLine(OrderLine):
    cost: int


@document("retail.orders.full", key="order")
@dataclass
class FullOrder:
    order: str
    issued: date
    supplier: Supplier
    centre: Centre
    lines: list[CostedLine]


@document("retail.orders.file")
@dataclass
class OrderFile(File):
    pass


class Route(StrEnum):
    edifact = "retail.orders.by-edifact"
    ubl = "retail.orders.by-ubl"
    portal = "retail.orders.by-portal"


@handlers.enricher(if_missing=lambda order: Wait(Supplier, order.supplier))
def add_terms(order: OrderIssued, db: Db) -> FullOrder | None:
    """Adds the supplier's contract and GLN, the centre's address, and what each line costs us."""
    if not (suppliers := sql(db, "select * from supplier where id = ?", order.supplier)):
        return None
    if not (centres := sql(db, "select * from centre where id = ?", order.centre)):
        raise Wait(Centre, order.centre)
    lines = sql(
        db,
        "select number, item, ordered, ordered * cost from order_line join product using (item) "
        "where purchase_order = ? order by number",
        order.order,
    )
    costed = [CostedLine(*line) for line in lines]
    return FullOrder(order.order, date.today(), Supplier(*suppliers[0]), Centre(*centres[0]), costed)


handlers.content_filter(FullOrder, keep=SupplierOrder, name="strip_costs")


@handlers.router
def choose_route(order: SupplierOrder) -> Route:
    return Route[order.supplier.kind]


@handlers.translator(on=Route.edifact.value)
def write_edifact(order: SupplierOrder) -> OrderFile:
    return OrderFile(f"{order.order}.edi", edifact.write_order(order))


@handlers.translator(on=Route.ubl.value)
def write_ubl(order: SupplierOrder) -> OrderFile:
    return OrderFile(f"{order.order}.xml", ubl.write_order(order))


handlers.include(FolderSink(settings.ORDERS_FOLDER, OrderFile, name="drop_order_file"))


@handlers.resource
def portal() -> Iterator[HttpClient]:
    with HttpClient(settings.PORTAL_URL, token=settings.PORTAL_TOKEN) as client:
        yield client


@handlers.handler(on=Route.portal.value)
def post_to_portal(order: SupplierOrder, portal: HttpClient) -> None:
    """A crash may repeat the call, but with the same `Idempotency-Key`."""
    portal.post("/portal.orders", json=order)
