"""A loyalty scheme for many shops in one database. Each shop is a tenant, and no handler mentions it."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from postroad import Bus, Context, Envelope, command, event


class Table(DeclarativeBase):
    """The models leave out the `tenant` column, which PostgreSQL fills and filters by: see schema.sql."""

    id: Mapped[int] = mapped_column(primary_key=True)


class Sale(Table):
    __tablename__ = "sales"
    receipt: Mapped[str]
    customer: Mapped[str]
    cents: Mapped[int]


class Reward(Table):
    __tablename__ = "rewards"
    receipt: Mapped[str]
    customer: Mapped[str]
    points: Mapped[int]


@command("sales.record", id=("shop", "receipt"))  # two shops may use the same receipt number
@dataclass
class RecordSale:
    shop: str
    receipt: str
    customer: str
    cents: int


@event("sales.recorded")
@dataclass
class SaleRecorded:
    receipt: str
    customer: str
    cents: int


bus = Bus("loyalty", propagate=["tenant"])


@bus.on_send
def name_tenant(envelope: Envelope) -> dict[str, str] | None:
    """A sale names its tenant. Every message that it causes inherits the header."""
    if envelope.channel == "sales.record":
        return {"tenant": envelope.data["shop"]}
    return None


@bus.middleware
def as_tenant(ctx: Context, db: Session) -> Iterator[None]:
    """The role and the setting end with the transaction, so there is nothing to undo."""
    db.execute(text("set local role tenant_user"))
    db.execute(text("select set_config('app.tenant', :tenant, true)"), {"tenant": ctx.headers["tenant"]})
    yield


@bus.handler(batch=100)  # sales of one tenant may share a transaction
def record_sale(sale: RecordSale, db: Session) -> SaleRecorded:
    db.add(Sale(receipt=sale.receipt, customer=sale.customer, cents=sale.cents))
    return SaleRecorded(sale.receipt, sale.customer, sale.cents)


@bus.handler
def award_points(sales: list[SaleRecorded], db: Session) -> None:
    """The messages of a list agree on every propagated header, so these are all one tenant's."""
    db.add_all(
        Reward(receipt=sale.receipt, customer=sale.customer, points=sale.cents // 100) for sale in sales
    )
