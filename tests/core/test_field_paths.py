"""Dotted paths in `key=`, `id=`, `tenant=` and `sensitive=`."""

import json
from dataclasses import dataclass

import msgspec
import psycopg
import pytest

from postroad import Bus, Context, DeclarationError, InvalidMessage, command
from postroad.testing import Harness


class Product(msgspec.Struct, rename="camel"):
    product_id: int
    card_number: str = ""


@command(
    "paths.sell",
    key="product.product_id",
    id="meta.order",
    tenant="shop.product_id",
    sensitive="product.card_number",
)
@dataclass
class Sell:
    product: Product
    meta: dict[str, str]
    shop: Product | None = None


@command("paths.stock", key="product.product_id")
@dataclass
class Stock:
    product: Product


@command("paths.loose", key="meta.order")
@dataclass
class Loose:
    meta: dict[str, str]


def test_a_path_gives_the_key_the_id_and_the_tenant_and_is_masked():
    bus, seen = Bus("shop"), []

    @bus.handler
    def sell(message: Sell, ctx: Context) -> None:
        seen.append((ctx.envelope.key, ctx.id, ctx.envelope.tenant))
        if message.shop:
            raise ValueError(message.product.card_number)

    with Harness(bus, raise_errors=False) as test:
        bus.send(Sell(Product(7), {"order": "o1"}))
        bus.send(Sell(Product(8, "4111-1111"), {"order": "o2"}, Product(3)))
        with pytest.raises(InvalidMessage, match=r"its id, `meta.order`, is empty"):
            bus.send(Sell(Product(7), {}))
        test.drain()
        assert sorted(seen) == [("7", "o1", None), ("8", "o2", "3")]
        [(error,)] = test.execute("select error from postroad_failure")
        assert error.startswith("ValueError at test_field_paths.py:") and "4111" not in error
    assert bus.contract().messages["paths.sell"].key == ["product.productId"]


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("product.id", "Product has no field 'id' for key=: choose from product_id"),
        ("product.", "has no field ''"),
    ],
)
def test_a_wrong_step_is_named(path, error):
    with pytest.raises(DeclarationError, match=error):
        command("paths.wrong", key=path)(
            dataclass(type("Wrong", (), {"__annotations__": {"product": Product}}))
        )


def test_postgres_follows_a_path_in_sql_or_refuses(postgres_url):
    bus = Bus("shop", postgres_url)

    @bus.handler
    def stock(message: Stock | Loose) -> None: ...

    bus.register()
    bus.close()
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute("select postroad.send('paths.stock', %s)", [json.dumps({"product": {"productId": 7}})])
        assert db.execute("select key from postroad.message").fetchall() == [("7",)]
        with pytest.raises(psycopg.errors.InvalidParameterValue, match="send this message from Python"):
            db.execute("select postroad.send('paths.loose', %s)", [json.dumps({"meta": {"order": "o1"}})])
