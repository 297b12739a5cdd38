"""The `Debezium` codec on records written out here. tests/brokers has it against the real engine."""

import json
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, DeclarationError, Envelope, InvalidMessage, Tombstone, event
from postroad.codecs import Change, Debezium
from postroad.testing import Harness
from tests.codecs.declaring import Declared

DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def changes_of(row, **options):
    class RowChange(Change[row]): ...

    return RowChange, Declared(RowChange, Debezium(**options))


def body(op, schema=None, **parts):
    payload = {"op": op, "before": None, "after": None, "source": {}} | parts
    after = {"field": "after", "type": "struct", "fields": [{"field": "value", **(schema or {})}]}
    return json.dumps({"schema": {"fields": [after]}, "payload": payload} if schema else payload).encode()


def read(annotation, value, schema=None):
    _, declared = changes_of(msgspec.defstruct("Row", [("value", annotation)]), before=())
    return declared.decode(body("u", schema, after={"value": value, "other": 1})).after.value


@pytest.mark.parametrize(
    ("annotation", "value", "schema", "expected"),
    [
        (Decimal, "BOI=", DECIMAL, Decimal("12.50")),
        (float, "BOI=", DECIMAL, 12.5),
        (int, "ZA==", DECIMAL, 1),
        (
            list[Decimal | None],
            ["+x4=", None],
            {"type": "array", "items": DECIMAL},
            [Decimal("-12.50"), None],
        ),
        (Decimal, "1234", {"type": "string"}, Decimal(1234)),
        (Decimal, "12.50", None, Decimal("12.50")),
        (date, -1, {"name": "org.apache.kafka.connect.data.Date"}, date(1969, 12, 31)),
        (time, 1500, {"name": "io.debezium.time.Time"}, time(0, 0, 1, 500000)),
        (datetime, 2000, {"name": "io.debezium.time.NanoTimestamp"}, datetime(1970, 1, 1, 0, 0, 0, 2)),
        (list[int], "[1]", {"type": "string", "name": "io.debezium.data.Json"}, [1]),
        (str, "[1]", {"type": "string", "name": "io.debezium.data.Json"}, "[1]"),
    ],
)
def test_a_column_arrives_as_its_fields_type(annotation, value, schema, expected):
    assert repr(read(annotation, value, schema)) == repr(expected)


@pytest.mark.parametrize(
    ("annotation", "value", "schema", "complaint"),
    [
        (Decimal, "1234", None, r"`value` cannot be read.*scales="),
        (datetime, 1709209845123, None, r"`value` cannot be read.*scales="),
        (
            datetime,
            9223372036825200000,
            {"name": "io.debezium.time.MicroTimestamp"},
            "`value` cannot be read",
        ),
        (time, 86_400_000, {"name": "io.debezium.time.Time"}, "less than 24 hours"),
        (int, "BOI=", DECIMAL, r"Expected `int`.*\$\.value"),
        (str, "__debezium_unavailable_value", None, r"unchanged column `value`.*toast="),
    ],
)
def test_a_value_is_never_guessed(annotation, value, schema, complaint):
    with pytest.raises(InvalidMessage, match=complaint):
        read(annotation, value, schema)


class Account(pydantic.BaseModel):
    id: int
    name: Annotated[str, pydantic.Field(min_length=1)]
    balance: Decimal
    opened: date
    photo: bytes | None = None


def test_a_delete_has_its_key_and_none_of_the_values_that_debezium_made_up():
    _, declared = changes_of(Account)
    change = declared.decode(body("d", before={"id": 7, "name": None, "balance": "AA==", "opened": 1}))
    assert (change.op, change.after, change.before) == ("delete", None, {"id": 7})


def test_any_change_can_be_sent_in_a_test():
    cls, declared = changes_of(Account, before=["id", "balance"], toast=["photo"])
    numbers = st.decimals(allow_nan=False, allow_infinity=False).filter(
        lambda each: each or not each.is_signed()
    )

    @given(st.builds(Account, name=st.text(min_size=1), balance=numbers, photo=st.binary()))
    def check(row):
        for change in (
            cls("insert", row, is_snapshot=True, source={"table": "account"}),
            cls("update", row.model_copy(update={"photo": None}), unchanged=frozenset({"photo"})),
            cls("delete", before={"id": row.id, "balance": row.balance}),
            cls("truncate"),
        ):
            assert declared.decode(declared.encode(change)) == change

    check()


@pytest.mark.parametrize("given", [b'{"id": 1}', body("m"), body("c"), b"null", b"\0\0\0\0\1"])
def test_anything_but_a_change_event_is_invalid(given):
    with pytest.raises(InvalidMessage):
        changes_of(Account)[1].decode(given)


def test_a_wrong_declaration_is_refused():
    with pytest.raises(DeclarationError, match=r"subclass of Change\[Row\]"):
        Declared(Account, Debezium())
    with pytest.raises(DeclarationError, match="no column 'foto'"):
        changes_of(Account, toast=["foto"])


def test_a_tombstone_reaches_only_a_handler_that_asks_for_it():
    @dataclass
    class Tag:
        id: int

    @event("codecs.tags", codec=Debezium())
    class TagChange(Change[Tag]): ...

    bus, plain, every = Bus("mirror"), [], []

    @bus.handler
    def changes(change: TagChange) -> None:
        plain.append(change)

    @bus.handler
    def tombstones(change: TagChange | Tombstone) -> None:
        every.append(change)

    with Harness(bus) as test:
        bus.send(
            Envelope(id="1", channel="codecs.tags", type="codecs.tags", source="crm", key="k", body=None)
        )
        test.drain()
        assert (plain, every, test.dead) == ([], [Tombstone("codecs.tags", "k")], [])
