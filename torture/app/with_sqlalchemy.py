"""An async handler that writes through SQLAlchemy's ORM."""

from collections.abc import AsyncIterator

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from postroad import Context, Handlers
from torture.app.effects import SOON, begin, columns, enter_tenant
from torture.app.messages import Invoice


class Base(DeclarativeBase): ...


class Effect(Base):
    __tablename__ = "effect"
    position: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str]
    key: Mapped[str]
    number: Mapped[int]
    cents: Mapped[int]
    tenant: Mapped[str]


handlers = Handlers()


@handlers.middleware
async def as_tenant(ctx: Context, db: AsyncSession) -> AsyncIterator[None]:
    if enter_tenant(ctx):
        await db.execute(select(func.set_config("app.tenant", ctx.tenant, False)))
    yield


@handlers.handler(retry=SOON)
async def write_invoice(invoice: Invoice, db: AsyncSession, ctx: Context) -> None:
    db.add(Effect(**columns("invoice", invoice)))
    begin("invoice", invoice, ctx)
