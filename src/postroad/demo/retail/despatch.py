"""A despatch advice says what has left the supplier."""

from postroad import Handlers
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.documents import edifact
from postroad.demo.retail.documents.model import DespatchAdvice
from postroad.demo.retail.messages import OrderDespatched
from postroad.demo.retail.review import Review
from postroad.demo.retail.settings import DESPATCH_FOLDER
from postroad.endpoints import FolderSource

handlers = Handlers()

handlers.add_source(FolderSource(DESPATCH_FOLDER, DespatchAdvice, translate=edifact.read_despatch, quiet=0.5))


@handlers.handler
def receive_advice(advice: DespatchAdvice, db: Db) -> OrderDespatched | Review:
    ordered = sql(db, "select item from order_line where purchase_order = ?", advice.order)
    if not ordered or advice.units.keys() - {item for (item,) in ordered}:
        return Review(advice.order, f"despatch advice {advice.number} lists goods that were not ordered")
    return OrderDespatched(advice.order, advice.units)
