"""An order service. A request saves an order and sends its event in one commit; a handler reserves stock."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field
from sqlalchemy import create_engine, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker

from postroad import Bus, event

sessions = sessionmaker(create_engine(os.environ.get("POSTROAD_STORE", "sqlite:///postroad.db")))
bus = Bus("orders", sessions=sessions)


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
    with sessions.begin() as db:
        Table.metadata.create_all(db.connection())
    async with bus.running():
        yield


app = FastAPI(lifespan=lifespan)


class NewOrder(BaseModel):
    sku: str
    units: int = Field(gt=0, le=1_000_000)


@app.put("/stock/{sku}", status_code=204)
def set_stock(sku: str, units: int) -> None:
    with sessions.begin() as db:
        db.merge(Stock(sku=sku, units=units))


@app.post("/orders", status_code=202)
def place_order(new: NewOrder) -> dict[str, int]:
    with sessions.begin() as db:
        order = Order(sku=new.sku, units=new.units)
        db.add(order)
        db.flush()
        bus.send(OrderPlaced(order.id, order.sku, order.units), tx=db)
        return {"id": order.id}


@app.get("/orders/{id}")
def show_order(id: int) -> dict[str, str]:
    with sessions() as db:
        if order := db.get(Order, id):
            return {"status": order.status}
    raise HTTPException(404, "no such order")
