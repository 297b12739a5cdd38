"""A Pydantic field that is written under one name and read under another."""

import dataclasses
import json
from contextlib import closing
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

import psycopg
import pydantic
import pytest
from pydantic import AliasChoices, AliasGenerator, AliasPath, BaseModel, Field
from pydantic.alias_generators import to_camel, to_pascal

from postroad import Bus, InvalidMessage, command
from postroad.contracts.compatibility import find_mismatches
from postroad.core.messages.outgoing import prepare
from postroad.core.messages.sensitive import masked_json
from postroad.core.messages.types import message_type
from postroad.core.serialization.schemas import json_schema
from postroad.formats import read_messages, to_csv, to_xml
from postroad.operations.validation import validation_error
from postroad.testing import Harness
from tests.support.database import query


@command("aliases.line", key="quantity", sensitive="card")
class Line(BaseModel, extra="forbid"):
    quantity: int = Field(validation_alias="Qty")
    price: Decimal = Field(Decimal(0), serialization_alias="UnitPrice")
    card: str = Field("", validation_alias=AliasChoices("PAN", AliasPath("payment", "number")))


LINE = Line(Qty=50, price=Decimal("1.50"), PAN="4111")
OWN = b'{"quantity":50,"UnitPrice":"1.50","card":"4111"}'


def arrival(message):
    command("aliases.other")(type(message))
    return message_type(type(message)).decode(prepare(message, "aliases", {}).body)


def test_a_body_has_the_written_names_and_either_kind_is_read():
    assert prepare(LINE, "aliases", {}).body == OWN
    decode = message_type(Line).decode
    assert decode(OWN) == LINE
    assert decode(b'{"Qty":50,"price":"1.50","PAN":"4111"}') == LINE
    assert decode(b'{"Qty":50,"price":"1.50","payment":{"number":"4111"}}') == LINE
    for wrong in b"{", b"[]", b'{"quantity":"\xff"}', b'{"quantity":"many"}':
        with pytest.raises(InvalidMessage, match="not a valid Line"):
            decode(wrong)


def test_paths_and_generators():
    class Person(BaseModel):
        first: str = Field("", validation_alias=AliasPath("names", 0))
        last: str = Field("", validation_alias=AliasPath("names", 1))
        city: str = Field("", validation_alias=AliasPath("city", "name"))

    @dataclasses.dataclass
    class Address:
        post_code: str = ""

    class Generated(BaseModel, alias_generator=AliasGenerator(None, to_pascal, to_camel)):
        home_address: Address | None = None

    person = Person(names=["Ada", "King"], city={"name": "London"})
    assert arrival(person) == person
    assert message_type(Person).decode(b'{"city":{"zip":1}}').city == ""
    generated = Generated(HomeAddress=Address("N1"))
    assert arrival(generated) == generated


class Card(BaseModel):
    kind: Literal["card"] = "card"
    number: int = Field(0, validation_alias="CardNo")


class Cheque(BaseModel):
    kind: Literal["cheque"] = "cheque"
    number: int = Field(0, validation_alias="ChequeNo")


class Pair(NamedTuple):
    name: str
    card: Card


class Wallet(BaseModel):
    tagged: list[Annotated[Card | Cheque, Field(discriminator="kind")]] = []
    by_name: dict[str, Card | Cheque | None] = {}
    fixed: tuple[int, Cheque] | None = None
    pair: Pair | None = None
    root: pydantic.RootModel[list[Card]] | None = None
    inner: "Wallet | None" = Field(None, serialization_alias="Inner")


def test_models_at_any_depth():
    card, cheque = Card(CardNo=1), Cheque(ChequeNo=2)
    inner = Wallet(tagged=[cheque, card], by_name={"number": cheque, "b": None}, fixed=(1, cheque))
    wallet = Wallet(inner=inner, pair=Pair("a", card), root=[card])
    assert arrival(wallet) == wallet


def test_names_that_are_swapped_keep_their_meaning_for_other_systems():
    class Swapped(BaseModel):
        a: int = Field(validation_alias="b")
        b: int = Field(validation_alias="a")

    with pytest.raises(InvalidMessage, match=r"at `\$\.a`.*alias"):
        arrival(Swapped(a=1, b=2))
    assert message_type(Swapped).decode(b'{"a":1,"b":2}').a == 2


def test_a_sensitive_field_is_masked_under_every_name():
    body = b'{"card":"4111","PAN":"4111","payment":{"number":"4111"}}'
    assert b"4111" not in masked_json(body, message_type(Line).sensitive)


def test_the_schema_describes_the_body_and_accepts_the_aliases():
    @dataclasses.dataclass
    class Foreign:
        Qty: int

    @dataclasses.dataclass
    class Mistyped:
        Qty: str

    @dataclasses.dataclass
    class Reader:
        quantity: int
        UnitPrice: int = 0

    schema = json_schema(Line)
    assert schema["properties"].keys() == json.loads(OWN).keys()
    assert (
        validation_error(json.loads(OWN), schema)
        is validation_error({"Qty": 1, "price": "2"}, schema)
        is None
    )
    assert "$.Qty" in validation_error({"Qty": "many"}, schema)
    assert find_mismatches(json_schema(Foreign), schema, closed=True) == []
    assert [each.path for each in find_mismatches(json_schema(Mistyped), schema, closed=True)] == ["Qty"]
    assert [each.path for each in find_mismatches(schema, json_schema(Reader), closed=True)] == ["UnitPrice"]


def test_files_are_written_with_the_written_names_and_read_with_any():
    assert to_csv([LINE]) == b"quantity,UnitPrice,card\r\n50,1.50,4111\r\n"
    assert list(read_messages(to_csv([LINE]), Line, name="a.csv")) == [LINE]
    assert list(read_messages(b"Qty,price,PAN\n50,1.50,4111\n", Line, name="a.csv")) == [LINE]
    assert list(read_messages(to_xml([LINE]), Line, name="a.xml", element="Line")) == [LINE]


def test_sql_takes_a_key_from_the_written_name_and_does_not_guess_at_an_alias(postgres_url):
    bus, seen = Bus("aliases"), []

    @bus.handler
    def take(line: Line):
        seen.append(line)

    with closing(bus), Harness(bus, store=postgres_url) as test:
        query(postgres_url, "select postroad.send('aliases.line', ?::jsonb)", OWN.decode())
        with pytest.raises(psycopg.Error, match="cannot tell the key"):
            query(postgres_url, "select postroad.send('aliases.line', ?::jsonb)", '{"Qty": 50}')
        test.drain()
        assert test.execute("select key from postroad.message") == [("50",)]
    assert seen == [LINE]
