"""An order service. A request saves an order and sends its event in one commit; a worker reserves stock."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from pydantic import BaseModel, Field
from sqlalchemy import create_engine, make_url, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from postroad import Bus, event


class Table(DeclarativeBase):
    pass


class Stock(Table):
    __tablename__ = "stock"
    sku: Mapped[str] = mapped_column(primary_key=True)
    units: Mapped[int]


class Order(Table):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    sku: Mapped[str]
    units: Mapped[int]
    status: Mapped[str] = mapped_column(default="placed")


@event("orders.placed", key="sku", id="order_id")  # orders for one product reserve its stock one at a time
@dataclass
class OrderPlaced:
    order_id: int
    sku: str
    units: int


bus = Bus("orders")


@bus.handler
def reserve(placed: OrderPlaced, db: Session) -> None:
    taken = db.execute(
        update(Stock)
        .where(Stock.sku == placed.sku, Stock.units >= placed.units)
        .values(units=Stock.units - placed.units)
    )
    db.get_one(Order, placed.order_id).status = "reserved" if taken.rowcount else "out of stock"


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    url = make_url(os.environ.get("POSTROAD_STORE", "sqlite:///postroad.db"))
    if url.drivername == "postgresql":
        url = url.set(drivername="postgresql+psycopg")
    app.state.engine = create_engine(url)
    Table.metadata.create_all(app.state.engine)
    bus.register()
    yield
    app.state.engine.dispose()


def open_session(request: Request) -> Iterator[Session]:
    with Session(request.app.state.engine) as session:
        yield session


Database = Annotated[Session, Depends(open_session)]
app = FastAPI(lifespan=lifespan)


class NewOrder(BaseModel):
    sku: str
    units: int = Field(gt=0, le=1_000_000)


@app.put("/stock/{sku}", status_code=204)
def set_stock(sku: str, units: int, db: Database) -> None:
    with db.begin():
        db.merge(Stock(sku=sku, units=units))


@app.post("/orders", status_code=202)
def place_order(new: NewOrder, db: Database) -> dict[str, int]:
    with db.begin():
        order = Order(sku=new.sku, units=new.units)
        db.add(order)
        db.flush()
        bus.send(OrderPlaced(order.id, order.sku, order.units), tx=db)
        return {"id": order.id}


@app.get("/orders/{id}")
def show_order(id: int, db: Database) -> dict[str, str]:
    order = db.get(Order, id)
    if order is None:
        raise HTTPException(404, "no such order")
    return {"status": order.status}
