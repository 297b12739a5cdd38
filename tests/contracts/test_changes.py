"""One class before and after a change."""

import enum
from dataclasses import MISSING, field, make_dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import pydantic
import pytest

from postroad import Bus, command, event
from postroad.contracts.asyncapi import asyncapi
from postroad.contracts.check import Check


def as_dataclass(fields):
    return make_dataclass(
        "Order",
        [(name, kind, field(default=default)) for name, (kind, default) in fields.items()],
        kw_only=True,
    )


def as_struct(fields):
    described = [(name, *(each for each in rest if each is not MISSING)) for name, rest in fields.items()]
    return msgspec.defstruct("Order", described, kw_only=True)


def as_model(fields):
    described = {
        name: (kind, ... if default is MISSING else default) for name, (kind, default) in fields.items()
    }
    return pydantic.create_model("Order", **described)


def order(make=as_dataclass, **fields):
    return make({name: each if isinstance(each, tuple) else (each, MISSING) for name, each in fields.items()})


def contract(cls, declare=event, reads=True, **options):
    bus = Bus("shop")
    declare("changes.order", **options)(cls)
    bus.sends(cls)
    if reads:

        @bus.handler
        def ship(order: cls) -> None:
            pass

    return bus.contract()


def problems(old, new):
    return [each.problem for each in Check("shop", new, {}).since(old)]


Small, Large = enum.Enum("Size", {"s": "s"}), enum.Enum("Size", {"s": "s", "l": "l"})


@pytest.mark.parametrize("make", [as_dataclass, as_struct, as_model])
@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": int, "b": str}, {"b": str, "a": int}, []),
        ({"a": int}, {"a": int, "b": (str | None, None)}, []),
        ({"a": int, "b": (int, 1)}, {"a": int}, ["`b` was removed or renamed"]),
        ({"a": (int, 1)}, {"b": (int, 1)}, ["`a` was removed or renamed"]),
        ({"a": int}, {"b": int}, ["`a` was removed or renamed", "`b` is newly required"]),
        ({"a": (int, 1)}, {"a": int}, ["`a` is newly required"]),
        ({"a": int}, {"a": (int, 1)}, ["`a` is no longer required"]),
        ({"a": int}, {"a": str}, ["`a` was integer and is now string"]),
        ({"a": int}, {"a": float}, ["`a` was integer and is now number"]),
        ({"a": int}, {"a": int | None}, ["`a` was integer and is now integer or null"]),
        ({"a": int}, {"a": Any}, ["`a` was integer and is now anything"]),
        ({"a": str}, {"a": datetime}, ["`a` must now satisfy format date-time"]),
        ({"a": list[str | None]}, {"a": list[datetime | None]}, ["`a[]` must now satisfy format date-time"]),
        ({"a": datetime}, {"a": date}, ["`a` must now satisfy format date"]),
        ({"a": str}, {"a": Decimal}, ["`a` must now satisfy format decimal"]),
        ({"a": dict[str, int]}, {"a": dict[str, str]}, ["`a.*` was integer and is now string"]),
        ({"a": dict[str, int]}, {"a": dict[int, int]}, ["a change to `a` cannot be judged: it uses keyType"]),
        ({"a": Small}, {"a": Large}, ["`a` can now be 'l'"]),
        ({"a": Large}, {"a": Literal["s"]}, ["`a` can no longer be 'l'"]),
        ({"a": Large}, {"a": Literal["l", "s"]}, []),
        ({"title": int, "default": int}, {"title": int}, ["`default` was removed or renamed"]),
    ],
)
def test_a_change_of_fields(make, old, new, expected):
    assert problems(contract(order(make, **old)), contract(order(make, **new))) == expected


@pytest.mark.parametrize("make", [as_dataclass, as_struct, as_model])
def test_a_nested_class_is_checked_too(make):
    def with_lines(**fields):
        line = order(make, **fields)
        line.__name__ = line.__qualname__ = "Line"
        return contract(order(make, lines=list[line] | None))

    old = with_lines(sku=str, note=(str, ""))
    assert problems(old, with_lines(sku=str, note=(str, ""), gift=(bool, False))) == []
    assert problems(old, with_lines(sku=int)) == [
        "`lines[].note` was removed or renamed",
        "`lines[].sku` was string and is now integer",
    ]


def test_a_change_of_library_is_no_change():
    fields = {"at": datetime, "price": Decimal, "tags": dict[int, str], "note": (str | None, None)}
    contracts = [contract(order(make, **fields)) for make in (as_dataclass, as_struct, as_model)]
    assert [problems(old, new) for old in contracts for new in contracts] == [[]] * 9


class Tree(msgspec.Struct):
    children: "list[Tree]"


class NamedTree(msgspec.Struct):
    children: "list[NamedTree]"
    name: str = ""


class Span(NamedTuple):
    start: datetime
    days: int


def test_recursive_types_tagged_unions_and_tuples():
    assert problems(contract(order(a=Tree)), contract(order(a=NamedTree))) == []
    assert problems(contract(order(a=NamedTree)), contract(order(a=Tree))) == [
        "`a.children[].name` was removed or renamed",
        "`a.name` was removed or renamed",
    ]

    def paid_by(**card):
        kinds = msgspec.defstruct("Card", card.items(), tag=True), msgspec.defstruct("Cash", [], tag=True)
        return contract(order(by=kinds[0] | kinds[1]))

    assert problems(paid_by(number=str), paid_by(number=int)) == ["`by.number` was string and is now integer"]
    assert problems(contract(order(a=tuple[str, int])), contract(order(a=Span))) == [
        "`a[0]` must now satisfy format date-time"
    ]


def test_limits_strictness_and_what_has_no_schema():
    old = contract(order(a=int))
    assert problems(old, contract(order(a=Annotated[int, msgspec.Meta(ge=1)]))) == [
        "`a` must now satisfy minimum 1"
    ]
    strict = [
        contract(msgspec.defstruct("Order", fields, forbid_unknown_fields=True))
        for fields in ([], [("a", int, 0)])
    ]
    assert problems(*strict) == ["`a` is new, and unknown fields were refused"]
    [problem] = problems(old, contract(order(a=Bus)))
    assert "cannot be judged" in problem


def test_a_models_own_field_type_is_a_break_only_when_it_changes():
    def holding(kind):
        config = pydantic.ConfigDict(arbitrary_types_allowed=True)
        return contract(pydantic.create_model("Order", __config__=config, a=(kind, ...)))

    assert problems(holding(Bus), holding(Bus)) == []
    assert problems(holding(Bus), holding(Check)) == ["a change to `a` cannot be judged: it uses pythonType"]


def test_a_change_of_declaration():
    old = contract(order(a=int, b=int), key="a", version=2)
    assert problems(old, contract(order(a=int, b=int), key="b", id="a", version=2)) == [
        "its key= changed from a to b",
        "its id= changed from nothing to a",
    ]
    assert problems(old, contract(order(a=int, b=int), command, key="a")) == [
        "it was declared as @event and is now @command",
        "its version went back from 2 to 1",
    ]


def test_a_new_version_must_still_read_stored_messages():
    old = contract(order(a=int, b=int))
    assert problems(old, contract(order(a=int), version=2)) == []
    assert problems(old, contract(order(c=int), version=2)) == [
        "stored messages of version 1 cannot be read: `c` is newly required"
    ]
    assert problems(old, contract(order(c=int), version=2, upcast={1: dict})) == []
    assert problems(contract(order(a=int), reads=False), contract(order(c=int), reads=False, version=2)) == []


def test_another_wire_format_is_a_break():
    class Packed:
        content_type = "application/msgpack"
        encode = staticmethod(msgspec.msgpack.encode)
        decode = staticmethod(msgspec.msgpack.decode)

    old, new = contract(order(total=int)), contract(order(total=int), codec=Packed())
    assert problems(old, new) == ["its content type changed from application/json to application/msgpack"]
    found = [each.problem for each in Check("shop", new, {"depot": old}).today()]
    assert "shop sends application/msgpack, and depot reads application/json" in found
    assert (
        asyncapi("shop", new, "1")["components"]["messages"]["changes.order"]["contentType"]
        == Packed.content_type
    )
