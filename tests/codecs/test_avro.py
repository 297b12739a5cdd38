"""`Avro`, checked both ways against confluent-kafka's own serializers."""

import json
import logging
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Literal
from uuid import UUID

import msgspec
import pydantic
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from hypothesis import given
from hypothesis import strategies as st
from servers.schema_registry import SchemaRegistry

from postroad import DeclarationError, InvalidMessage, Raw
from postroad.codecs import Avro, CodecUnavailable, Digits
from tests.codecs.declaring import BY_TOPIC, CONTEXT, Declared
from tests.support.waiting import eventually


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Level(IntEnum):
    LOW = 1


@dataclass
class Line:
    sku: str
    size: Size = Size.SMALL


FIELDS = {
    "id": (UUID, UUID(int=7)),
    "total": (Annotated[Decimal, Digits(12, 2)], Decimal("-12.50")),
    "placed": (datetime, datetime(2024, 2, 29, 12, 0, 0, 123456, UTC)),
    "day": (date, date(1969, 7, 20)),
    "opens": (time, time(6, 30, 0, 5)),
    "lines": (list[Line], [Line("a", Size.LARGE)]),
    "gift": (Line | None, Line("b")),
    "labels": (dict[str, float], {"x": 1.5}),
    "tags": (set[int], {2, 1}),
    "scan": (bytes, b"\xff\x00"),
    "level": (Level, Level.LOW),
    "mode": (Literal["air", "sea"], "sea"),
    "note": (str | None, None),
}
VALUES = {name: value for name, (_, value) in FIELDS.items()}
PLAIN = VALUES | {
    "lines": [{"sku": "a", "size": "large"}],
    "gift": {"sku": "b", "size": "small"},
    "tags": [1, 2],
}
ANNOTATIONS = [(name, annotation) for name, (annotation, _) in FIELDS.items()]
ORDERS = {
    "dataclass": make_dataclass("Order", ANNOTATIONS),
    "struct": msgspec.defstruct("Order", ANNOTATIONS),
    "model": pydantic.create_model("Order", **{name: (each, ...) for name, each in ANNOTATIONS}),
}


@dataclass
class Price:
    sku: str
    cents: int
    currency: str = "EUR"


def record(name="Price", **types):
    fields = [{"name": name, "type": each} for name, each in types.items()]
    return {"type": "record", "name": name, "fields": fields}


def theirs(client, schema, value):
    text = schema if isinstance(schema, Schema) else json.dumps(schema)
    return AvroSerializer(client, text, conf=BY_TOPIC)(value, CONTEXT)


@pytest.mark.parametrize("kind", ORDERS)
def test_the_bytes_are_those_of_confluents_serializers(registry, client, kind):
    order = ORDERS[kind](**VALUES)
    body = Declared(ORDERS[kind], Avro(registry.url)).encode(order)
    assert registry.subjects == {"Order": [1]}
    assert AvroDeserializer(client, conf=BY_TOPIC)(body, CONTEXT) == PLAIN
    assert theirs(client, client.get_schema(1), PLAIN) == body
    assert Declared(ORDERS[kind], Avro(registry.url)).decode(body) == order


class Card(msgspec.Struct, tag=True):
    last: str


class Cash(msgspec.Struct, tag=True):
    last: str


class Wallet(pydantic.BaseModel):
    owner_name: str = pydantic.Field(alias="ownerName")
    limit: Annotated[Decimal | None, Digits(5, 0)] = None


class Node(msgspec.Struct, rename="camel", omit_defaults=True):
    paid_by: Card | Cash
    wallet: Wallet | None = None
    local: Annotated[datetime, msgspec.Meta(tz=False)] | None = None
    wait: timedelta | None = None
    numbers: tuple[int, ...] | None = None
    text: str | int | None = 3
    children: list["Node"] = []


def test_any_message_of_a_nested_class_comes_back_unchanged(registry):
    sender, reader = Declared(Node, Avro(registry.url)), Declared(Node, Avro(registry.url))
    longs = st.integers(-(2**63), 2**63 - 1)
    fields = {
        "paid_by": st.builds(Card) | st.builds(Cash),
        "wallet": st.none() | st.builds(Wallet, ownerName=st.text(), limit=st.none() | st.just(Decimal(5))),
        "local": st.none() | st.datetimes(),
        "wait": st.none() | st.timedeltas(),
        "numbers": st.none() | st.lists(longs).map(tuple),
        "text": st.none() | st.text() | longs | st.just(3),
    }

    @given(st.builds(Node, children=st.lists(st.builds(Node, **fields), max_size=2), **fields))
    def check(node):
        assert reader.decode(sender.encode(node)) == node

    check()
    assert len(registry.requests) == 2


def test_a_derived_schema_has_the_defaults_that_make_a_new_field_compatible(registry):
    @dataclass
    class Basket:
        note: str | None = None
        count: None | int = 1  # noqa: RUF036
        size: Size = Size.LARGE
        skus: list[str] = field(default_factory=list)

    Declared(Basket, Avro(registry.url, subject="baskets-value")).encode(Basket())
    assert list(registry.subjects) == ["baskets-value"]
    assert [
        (each["type"], each["default"]) for each in json.loads(registry.schemas[0]["schema"])["fields"]
    ] == [
        (["null", "string"], None),
        (["long", "null"], 1),
        ({"type": "enum", "name": "Size", "symbols": ["small", "large"]}, "large"),
        ({"type": "array", "items": "string"}, []),
    ]


def test_older_and_newer_schemas_are_read(registry, client):
    read = Declared(Price, Avro(registry.url)).decode
    older = theirs(client, record(sku="string", cents="int"), {"sku": "a", "cents": 1})
    newer = record(shop="string", currency="string", cents="long", sku="string")
    assert read(older) == Price("a", 1)
    assert read(theirs(client, newer, {"shop": "x", "currency": "USD", "cents": 2, "sku": "b"})) == Price(
        "b", 2, "USD"
    )
    with pytest.raises(InvalidMessage, match="missing required field `cents`"):
        read(theirs(client, record(sku="string"), {"sku": "a"}))


def test_a_record_of_another_name_is_invalid_unless_the_codec_names_it(registry, client):
    refund = theirs(client, record("shop.Refund", sku="string", cents="int"), {"sku": "a", "cents": 1})
    for schema in None, record(sku="string", cents="int"):
        with pytest.raises(InvalidMessage, match="a 'Refund' record, and not a 'Price'"):
            Declared(Price, Avro(registry.url, schema=schema)).decode(refund)
    avro = Avro(registry.url, record="Refund")
    refunds = Declared(Price, avro)
    assert refunds.decode(refund) == Price("a", 1)
    bodies = refund, refunds.encode(Price("b", 2)), None
    assert [avro.record_name(Raw(body=body)) for body in bodies] == ["Refund", "Refund", None]


def test_a_given_schema_is_written_and_its_aliases_are_followed(registry, client):
    schema = record("shop.Price", sku="string", cents="int")
    schema["fields"][1]["aliases"] = ["amount"]
    prices = Declared(Price, Avro(registry.url, schema=json.dumps(schema)))
    assert prices.encode(Price("a", 1)) == theirs(client, schema, {"sku": "a", "cents": 1})
    assert "shop.Price" in registry.subjects
    older = theirs(client, record("shop.Price", sku="string", amount="int"), {"sku": "a", "amount": 5})
    assert prices.decode(older) == Price("a", 5)


def test_a_schema_may_refer_to_another(registry, client):
    client.register_schema("line", Schema(json.dumps(record("Line", sku="string")), "AVRO"))
    schema = Schema(json.dumps(record("Box", line="Line")), "AVRO", [SchemaReference("Line", "line", 1)])
    box = make_dataclass("Box", [("line", Line)])
    assert Declared(box, Avro(registry.url)).decode(theirs(client, schema, {"line": {"sku": "a"}})) == box(
        Line("a")
    )


@pytest.mark.parametrize(
    "change", [{"total": Decimal("12.5")}, {"placed": datetime.now(timezone(timedelta(hours=2)))}]
)
def test_a_value_that_avro_would_change_is_refused(registry, change):
    order = ORDERS["struct"]
    with pytest.raises(InvalidMessage, match=rf"\$\.{min(change)}"):
        Declared(order, Avro(registry.url)).encode(order(**VALUES | change))


@pytest.mark.parametrize(
    ("annotation", "complaint"), [(Decimal, "Odd.value needs a size"), (dict[int, str], "has no Avro type")]
)
def test_a_field_without_an_avro_type_is_named(registry, annotation, complaint):
    odd = make_dataclass("Odd", [("value", annotation)])
    with pytest.raises(DeclarationError, match=complaint):
        Declared(odd, Avro(registry.url)).encode(odd(None))


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"", "not in Confluent's wire format"),
        (b'{"sku": "a"}', "not in Confluent's wire format"),
        (b"\0\xff\0\0\0", "not in Confluent's wire format"),
        (b"\0\0\0\0\x63\2a\2\0", "schema id 99 is unknown"),
        (b"\0\0\0\0\1\2a", "do not follow the schema"),
        (b"\0\0\0\0\1\2a\2\0\0", "longer than a record"),
        (b"\0\0\0\0\2", "that of a JSON schema"),
    ],
)
def test_a_bad_body_is_invalid(registry, client, body, complaint):
    prices = Declared(Price, Avro(registry.url))
    prices.encode(Price("a", 1))
    client.register_schema("other", Schema("{}", "JSON"))
    with pytest.raises(InvalidMessage, match=complaint):
        prices.decode(body)


def test_a_schema_that_the_registry_refuses_or_lacks_fails_the_send(registry):
    with pytest.raises(InvalidMessage, match="not under 'Price' in the registry"):
        Declared(Price, Avro(registry.url, register=False)).encode(Price("a", 1))
    body = Declared(Price, Avro(registry.url)).encode(Price("a", 1))
    assert Declared(Price, Avro(registry.url, register=False)).encode(Price("a", 1)) == body
    registry.answer = 409, {"error_code": 409, "message": "incompatible with an earlier schema"}
    with pytest.raises(InvalidMessage, match=r"make it compatible.*incompatible with an earlier"):
        Declared(Price, Avro(registry.url)).encode(Price("a", 1))


@pytest.mark.parametrize("status", [500, 503, 429, 403, 404, 200])
def test_any_other_answer_of_the_registry_is_transient(registry, status):
    body = Declared(Price, Avro(registry.url)).encode(Price("a", 1))
    prices, registry.answer = Declared(Price, Avro(registry.url)), (status, "a page from a proxy")
    for call, argument in (prices.decode, body), (prices.encode, Price("a", 1)):
        with pytest.raises(CodecUnavailable, match=registry.url):
            call(argument)
    registry.answer = None

    def has_recovered():
        try:
            return prices.decode(body) == Price("a", 1)
        except CodecUnavailable:
            return False

    eventually(has_recovered)


def test_credentials_are_sent_and_never_shown(caplog):
    caplog.set_level(logging.DEBUG)
    with SchemaRegistry("ann:s3cret/@,x") as registry:
        url = registry.url.replace("//", "//ann:s3cret/%40,x@")
        body = Declared(Price, Avro(url)).encode(Price("a", 1))
        registry.answer = 500, {"error_code": 50001, "message": "no such user as ann:s3cret/@,x"}
        with pytest.raises(CodecUnavailable, match="no such user") as echoed:
            Declared(Price, Avro(url)).decode(body)
        with pytest.raises(CodecUnavailable, match="Unauthorized") as refused:
            Declared(Price, Avro({"url": registry.url, "basic.auth.user.info": "ann:s3cret"})).decode(body)
    with pytest.raises(CodecUnavailable, match="ConnectError") as unreachable:
        Declared(Price, Avro(url)).decode(body)
    with pytest.raises(DeclarationError, match="URL") as malformed:
        Avro("ann:s3cret@registry")
    assert registry.url in caplog.text
    assert "s3cret" not in f"{caplog.text}{echoed.value}{refused.value}{unreachable.value}{malformed.value}"
