from dataclasses import dataclass

import pydantic
import pytest

from postroad import Context, Envelope, Wait, command, document, event


@document("shaping.line", key="order")
@dataclass
class Line:
    order: str
    sku: str


@document("shaping.priced")
@dataclass
class Priced:
    sku: str
    cents: int


@event("shaping.price", key="sku")
@dataclass
class Price:
    sku: str
    cents: int


@pytest.fixture
def store_url(sqlite_url):
    """These patterns ask nothing of a store that a plain handler does not."""
    return sqlite_url


def test_a_translation_keeps_headers_key_and_expiry(bus, start):
    seen = []

    @bus.translator
    def price(line: Line) -> Priced:
        return Priced(line.sku, 5)

    @bus.handler
    def take(priced: Priced, ctx: Context) -> None:
        seen.append(ctx.envelope)

    test = start()
    bus.send(Line("o1", "nut"), headers={"tenant": "x"}, expires=60)
    test.drain()

    [envelope] = seen
    assert (envelope.key, envelope.headers["tenant"]) == ("o1", "x")
    assert (envelope.expires_at - test.now).total_seconds() == pytest.approx(60, abs=0.01)


def test_a_translator_may_neither_drop_nor_loop(bus, start):
    @bus.translator
    def tidy(line: Line) -> Line:
        return line if line.sku else None

    test = start()
    bus.send_many([Line("o1", ""), Line("o2", "nut")])
    test.drain()

    dropped, looped = test.dead
    assert "must return one message" in dropped.error
    assert "its own result" in looped.error


def enricher(bus, if_missing):
    prices = {"nut": 5}

    @bus.handler
    def learn(price: Price) -> None:
        prices[price.sku] = price.cents

    @bus.enricher(if_missing=if_missing, to="billing")
    def price(line: Line) -> Priced | None:
        return Priced(line.sku, prices[line.sku]) if line.sku in prices else None


def test_an_enricher_can_wait(bus, start):
    enricher(bus, lambda line: Wait(Price, line.sku))
    test = start()
    bus.send_many([Line("o1", "bolt"), Line("o2", "nut")])
    test.drain()
    assert test.sent(Priced) == [Priced("nut", 5)]

    bus.send(Price("bolt", 7))
    test.drain()
    assert test.sent(Priced) == [Priced("nut", 5), Priced("bolt", 7)]


def test_an_enricher_can_reject(bus, start):
    enricher(bus, "reject")
    test = start()
    bus.send(Line("o1", "bolt"))
    test.drain()

    assert [(each.attempts, each.error) for each in test.dead] == [
        (1, "Reject: price found nothing to add to it")
    ]


def test_an_enricher_can_pass_on_marked(bus, start):
    enricher(bus, "pass")
    seen = []

    @bus.handler(on="billing")
    def bill(line: Line | Priced, ctx: Context) -> None:
        seen.append((line, ctx.headers))

    test = start()
    bus.send_many([Line("o1", "bolt"), Line("o1", "nut")])
    test.drain()

    assert seen == [(Line("o1", "bolt"), {"unenriched": "price"}), (Priced("nut", 5), {})]


@dataclass
class Address:
    town: str
    street: str


@event("shaping.customer")
@dataclass
class Customer:
    name: str
    card: str
    address: Address


@dataclass
class Town:
    town: str


@event("shaping.public")
@dataclass
class Public:
    name: str
    address: Town


@event("shaping.model")
class PublicModel(pydantic.BaseModel, extra="forbid"):
    name: str


def test_a_content_filter_keeps_only_the_named_fields_at_any_depth(bus, start):
    bus.content_filter(Customer, keep=Public)
    bus.content_filter(Customer, keep=PublicModel)
    seen = []

    @bus.handler(on=["shaping.public", "shaping.model"])
    def take(envelope: Envelope, ctx: Context) -> None:
        seen.append((envelope.data, ctx.headers))

    test = start()
    bus.send(Customer("Ann", "4111", Address("Ely", "Mill Lane")), headers={"card": "4111"})
    test.drain()

    assert seen == [({"name": "Ann", "address": {"town": "Ely"}}, {}), ({"name": "Ann"}, {})]


class Shelf(pydantic.BaseModel):
    row: int = pydantic.Field(0, validation_alias=pydantic.AliasPath("place", "row"))


@event("shaping.counted")
class Counted(pydantic.BaseModel):
    quantity: int = pydantic.Field(1, validation_alias="Qty")
    unit: str = pydantic.Field("piece", alias="Unit")
    shelves: list[Shelf]
    clerk: str


class PublicShelf(pydantic.BaseModel):
    row: int = pydantic.Field(0, validation_alias="Row")


@event("shaping.count")
class Count(pydantic.BaseModel):
    quantity: int = pydantic.Field(1, validation_alias="Qty")
    unit: str = pydantic.Field("piece", alias="Unit")
    shelves: list[PublicShelf]
    counted_by: str = pydantic.Field("", validation_alias="clerk")


@event("shaping.shelves")
@dataclass
class Shelves:
    shelves: list[PublicShelf]


def test_a_content_filter_copies_fields_that_have_aliases(bus, start):
    bus.content_filter(Counted, keep=Count)
    bus.content_filter(Counted, keep=Shelves)
    test = start()
    bus.send(Counted(Qty=50, Unit="box", shelves=[{"place": {"row": 7}}], clerk="c1"))
    test.drain()

    assert test.sent(Count) == [Count(Qty=50, Unit="box", shelves=[PublicShelf(Row=7)], clerk="c1")]
    assert test.sent(Shelves) == [Shelves([PublicShelf(Row=7)])]


@command("shaping.web-line")
@dataclass
class WebLine:
    basket: str
    item: str


@dataclass
class TillLine:
    receipt: int
    ean: str


def test_a_normalizer_picks_by_source_content_or_type(bus, start):
    lines = bus.normalizer(Line, on="incoming")

    @lines.translator(source="/legacy/*")
    def from_legacy(envelope: Envelope) -> Line:
        return Line(*envelope.body.decode().split(";"))

    @lines.translator(when=lambda envelope: envelope.data["version"] == 2)
    async def from_app(envelope: Envelope) -> Line:
        return Line("app", envelope.data["what"])

    @lines.translator
    def from_web(line: WebLine) -> Line:
        return Line(line.basket, line.item)

    @lines.translator
    def from_till(line: TillLine) -> Line:
        return Line(str(line.receipt), line.ean)

    test = start()
    bus.send(WebLine("b1", "nut"), to="incoming")
    for id, (source, body) in enumerate(
        [
            ("/legacy/7", b"o1;bolt"),
            ("app", b'{"version": 2, "what": "pin"}'),
            ("till", b'{"receipt": 9, "ean": "401"}'),
            ("stranger", b'{"receipt": "x"}'),
        ]
    ):
        bus.send(Envelope(id=str(id), channel="incoming", type="line", source=source, body=body))
    test.drain()

    assert test.sent(Line) == [Line("b1", "nut"), Line("o1", "bolt"), Line("app", "pin"), Line("9", "401")]
    [dead] = test.dead
    assert dead.reason == "invalid"
    assert "'stranger'" in dead.error
    assert "from_till: Expected `int`" in dead.error
