"""The distribution centres and stock each subscribe to every confirmation, and know nothing of each other."""

from postroad import Handlers
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import OrderAmended, OrderConfirmed, OrderDespatched

handlers = Handlers()


@handlers.handler
def plan_dock(event: OrderConfirmed | OrderAmended, db: Db) -> None:
    sql(
        db,
        "insert into dock values (?, ?) "
        "on conflict (centre) do update set expected = dock.expected + excluded.expected",
        event.centre,
        sum(event.units.values()),
    )


@handlers.handler
def count_stock(event: OrderConfirmed | OrderAmended | OrderDespatched, db: Db) -> None:
    column = "despatched" if isinstance(event, OrderDespatched) else "confirmed"
    for item, quantity in event.units.items():
        sql(db, "insert into stock (item) values (?) on conflict do nothing", item)
        sql(db, f"update stock set {column} = {column} + ? where item = ?", quantity, item)
