"""The distribution centres and stock each hear of every confirmation, and know nothing of each other."""

from postroad import Handlers
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.messages import OrderAmended, OrderConfirmed, OrderDespatched

handlers = Handlers()


@handlers.handler
def plan_dock(news: OrderConfirmed | OrderAmended, db: Db) -> None:
    sql(
        db,
        "insert into dock values (?, ?) "
        "on conflict (centre) do update set expected = dock.expected + excluded.expected",
        news.centre,
        sum(news.units.values()),
    )


@handlers.handler
def count_stock(news: OrderConfirmed | OrderAmended | OrderDespatched, db: Db) -> None:
    column = "despatched" if isinstance(news, OrderDespatched) else "confirmed"
    for item, quantity in news.units.items():
        sql(db, "insert into stock (item) values (?) on conflict do nothing", item)
        sql(db, f"update stock set {column} = {column} + ? where item = ?", quantity, item)
