"""Master data comes in any order. What arrives early waits, so the foreign keys can stay on."""

from dataclasses import astuple, dataclass
from typing import Literal

from postroad import Handlers, Wait, document
from postroad.demo.retail.database import Db, sql

handlers = Handlers()

SupplierKind = Literal["edifact", "ubl", "portal"]


@document("retail.catalogue.supplier", key="id", id="id")
@dataclass
class Supplier:
    id: str
    name: str
    kind: SupplierKind
    gln: str
    contract: str


@document("retail.catalogue.category", key="id", id="id")
@dataclass
class Category:
    id: str
    parent: str | None


@document("retail.catalogue.product", key="item", id="item")
@dataclass
class Product:
    item: str  # its GTIN
    name: str
    supplier: str
    category: str
    cost: int  # in cents, and never shown to a supplier
    listed: bool = True


@document("retail.catalogue.centre", key="id", id="id")
@dataclass
class Centre:
    """A distribution centre."""

    id: str
    gln: str
    address: str


@handlers.handler
def save_product(product: Product, db: Db) -> None:
    if not sql(db, "select 1 from supplier where id = ?", product.supplier):
        raise Wait(Supplier, product.supplier)
    if not sql(db, "select 1 from category where id = ?", product.category):
        raise Wait(Category, product.category)
    sql(db, "insert into product values (?, ?, ?, ?, ?, ?)", *astuple(product))


@handlers.handler
def save_category(category: Category, db: Db) -> None:
    if category.parent and not sql(db, "select 1 from category where id = ?", category.parent):
        raise Wait(Category, category.parent)
    sql(db, "insert into category values (?, ?)", *astuple(category))


@handlers.handler
def save_supplier(supplier: Supplier, db: Db) -> None:
    sql(db, "insert into supplier values (?, ?, ?, ?, ?)", *astuple(supplier))


@handlers.handler
def save_centre(centre: Centre, db: Db) -> None:
    sql(db, "insert into centre values (?, ?, ?)", *astuple(centre))
