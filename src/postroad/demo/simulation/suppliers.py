"""The outside world's bus. Its suppliers parse the orders that reach them, and answer by the scenario."""

from collections.abc import Callable
from dataclasses import dataclass

from postroad import Bus, Context, command, document
from postroad.demo.retail import settings
from postroad.demo.retail.documents.model import SupplierOrder
from postroad.demo.retail.messages import Units, requisition_of
from postroad.demo.retail.pricing import AskPrice, Quote
from postroad.demo.simulation import scenario, supplier_documents
from postroad.demo.simulation.scenario import Case
from postroad.endpoints import File, FolderSink, FolderSource
from postroad.formats import EdifactMessage, read_messages, read_xml

RECEIVED_FOLDER = settings.FOLDER / "received by suppliers"

_NAMES = {supplier.gln: supplier.id for supplier in scenario.SUPPLIERS}
_WRITERS = {
    "edi": supplier_documents.ordrsp,
    "xml": supplier_documents.order_response,
    "csv": supplier_documents.csv,
    "xlsx": supplier_documents.excel,
}


@document("retail.outside.order-file")
@dataclass
class OrderFile(File):
    pass


@command("portal.orders")
@dataclass
class PortalOrder(SupplierOrder):
    pass


@document("retail.outside.received")
@dataclass
class Received:
    """The suppliers' own record, for the audit."""

    order: str
    supplier: str
    contract: str | None
    address: str | None
    units: Units


@document("retail.outside.confirmation")
@dataclass
class ConfirmationFile(File):
    pass


@document("retail.outside.despatch")
@dataclass
class DespatchFile(File):
    pass


bus = Bus("retail-outside")
bus.add_source(FolderSource(settings.ORDERS_FOLDER, OrderFile, quiet=0.2))
bus.include(
    FolderSink(RECEIVED_FOLDER, Received, name="record_order"),
    FolderSink(settings.CONFIRMATIONS_FOLDER, ConfirmationFile, name="send_confirmation"),
    FolderSink(settings.DESPATCH_FOLDER, DespatchFile, name="send_despatch_advice"),
)


def _quoting(supplier: str) -> Callable[[AskPrice, Context], Quote | None]:
    def quote(ask: AskPrice, ctx: Context) -> Quote | None:
        answer = Quote(supplier, scenario.price(supplier, ask.requisition))
        if scenario.is_slow(supplier, ask.requisition):
            ctx.reply(answer, delay=settings.QUOTES_DEADLINE * 1.2)
            return None
        return answer

    return quote


for name in _NAMES.values():
    bus.handler(_quoting(name), on=f"retail.quotes.{name}", name=f"quote_{name}")


@bus.handler
def take_file(file: OrderFile, ctx: Context) -> None:
    _answer((_from_edifact if file.name.endswith(".edi") else _from_ubl)(file), ctx)


@bus.handler
def take_from_portal(order: PortalOrder, ctx: Context) -> None:
    units = {line.item: line.quantity for line in order.lines}
    supplier = order.supplier
    _answer(Received(order.order, _NAMES[supplier.gln], supplier.contract, order.centre.address, units), ctx)


def _from_edifact(file: File) -> Received:
    [order] = read_messages(file.content, EdifactMessage, name=file.name)
    return Received(
        str(order.value("BGM", 2)),
        _NAMES[str(order.value("NAD+SU", 2))],
        order.value("RFF+CT", 1, 2),
        order.value("NAD+DP", 3),
        {str(line.value("LIN", 3)): int(line.number("QTY+21", 1, 2) or 0) for line in order.groups("LIN")},
    )


def _from_ubl(file: File) -> Received:
    order = read_xml(file.content)
    return Received(
        order.findtext("ID", ""),
        _NAMES[order.findtext("SellerSupplierParty/Party/EndpointID", "")],
        order.findtext("Contract/ID"),
        order.findtext("Delivery//Line"),
        {
            line.findtext("Item/StandardItemIdentification/ID", ""): int(line.findtext("Quantity", ""))
            for line in order.findall("OrderLine/LineItem")
        },
    )


def _answer(received: Received, ctx: Context) -> None:
    order, ordered = received.order, received.units
    requisition = requisition_of(order)
    case = scenario.case_of(requisition)
    formats = {"north": "edi", "south": "xml", "west": "csv" if int(requisition) % 2 else "xlsx"}
    own_format = formats[received.supplier]

    def confirm(version: int, units: Units, suffix: str, delay: float, note: str = "") -> None:
        content = _WRITERS[suffix](order, version, ordered, units)
        name = f"{received.supplier}_order_{order}-v{version}{note}.{suffix}"
        ctx.send(ConfirmationFile(name, content), delay=delay)

    ctx.send(received)
    confirmation, *amendments = scenario.answers(order, ordered)
    if confirmation:
        confirm(1, confirmation, own_format, 0)
    if case is Case.CONFIRMED_TWICE:
        confirm(1, confirmation, "csv", 1, "-again")
    # The later amendment arrives first. UBL has no version numbers, so its amendments go as CSV.
    for version, units in enumerate(amendments, 2):
        confirm(version, units, "csv" if own_format == "xml" else own_format, 4 - version)
    if shipped := {
        item: quantity for item, quantity in scenario.promised(order, ordered).items() if quantity
    }:
        delay = settings.DESPATCH_DEADLINE * 1.4 if case is Case.SLOW_DESPATCH else 2.5
        content = supplier_documents.desadv(order, shipped)
        ctx.send(DespatchFile(f"{received.supplier}_order_{order}.edi", content), delay=delay)
