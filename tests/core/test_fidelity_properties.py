"""Generated message types and values: each arrives equal or is refused, and no well-typed one is refused."""

import dataclasses
import enum
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import pydantic
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad import InvalidMessage, command
from postroad.core.messages.outgoing import prepare
from postroad.core.messages.types import message_type


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Shape(NamedTuple):
    """A generated type. `members` are the shapes of a class's fields, or of a container's items."""

    kind: Any
    annotation: Any
    members: tuple = ()


TEXT = st.text('abcd=1"é', max_size=4)
FINITE = st.floats(allow_nan=False, allow_infinity=False)
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
SCALARS = {
    int: st.integers(),
    str: TEXT,
    bool: st.booleans(),
    float: FINITE,
    bytes: TEXT.map(str.encode),
    Decimal: st.decimals(allow_nan=False, allow_infinity=False),
    UUID: st.uuids(),
    date: st.dates(),
    datetime: st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=ZONES),
    Colour: st.sampled_from(Colour),
    Any: st.none() | st.integers() | FINITE | TEXT | st.lists(st.booleans(), max_size=2),
}
NUMBERS = (int, float, Decimal)
WRONG = st.sampled_from(
    [
        *(None, True, 0, 7, 2**53 + 1, 1.0, 0.1, math.inf, math.nan, Decimal("1.0"), Decimal(7)),
        *("", "abcd", "7", "red", "2026-01-01", "2026-01-01T00:00:00", UUID(int=1).hex, b"abcd", b"\xff"),
        *(UUID(int=1), date(2026, 1, 1), datetime(2026, 1, 1), Colour.RED),
        *([], (), {}, [1], (1,), [1, 1], {1}, [(1,)], {1: 1}, {"a": 1}, {"a": (1,)}, {"f0": 1}),
    ]
)


def containers(inner):
    return st.one_of(
        inner.map(lambda shape: Shape(list, list[shape.annotation], (shape,))),
        inner.map(lambda shape: Shape(tuple, tuple[shape.annotation, ...], (shape,))),
        inner.map(lambda shape: Shape(dict, dict[str, shape.annotation], (shape,))),
        inner.map(lambda shape: Shape("optional", shape.annotation | None, (shape,))),
    )


@st.composite
def classes(draw, depth, has_hooks, kinds=("dataclass", "struct", "model")):
    kind = draw(st.sampled_from(kinds))
    # Pydantic cannot hold a Struct, nor one inside a dataclass.
    inner_kinds = ("dataclass", "model") if kind == "model" else kinds
    leaves = st.sampled_from(
        [Shape(cls, cls) for cls in SCALARS] + [Shape(set, set[int], (Shape(int, int),))]
    )
    shapes = leaves | classes(depth - 1, has_hooks, inner_kinds) if depth else leaves
    members = tuple(draw(st.lists(shapes | containers(shapes), min_size=1, max_size=3)))
    fields = [(f"f{index}", member.annotation) for index, member in enumerate(members)]
    hook = draw(st.sampled_from([None, abs, lambda number: number + 1])) if has_hooks else None

    def adjust(self, *_):
        if type(self.f0) is int:
            self.f0 = hook(self.f0)

    namespace = {"__post_init__": adjust} if hook else {}
    if kind == "dataclass":
        return Shape(kind, dataclasses.make_dataclass("Made", fields, namespace=namespace), members)
    if kind == "struct":
        options = draw(st.sampled_from([{}, {"rename": "upper"}, {"array_like": True}, {"tag": True}]))
        return Shape(kind, msgspec.defstruct("Made", fields, namespace=namespace, **options), members)
    namespace = {"__annotations__": dict(fields)} | ({"model_post_init": adjust} if hook else {})
    for name, _ in fields:
        aliases = [
            {},
            {"alias": f"both {name}"},
            {"validation_alias": f"read {name}"},
            {"serialization_alias": f"written {name}"},
            {"validation_alias": pydantic.AliasPath("nested", name, 1)},
        ]
        namespace[name] = pydantic.Field(**draw(st.sampled_from(aliases)))
    extra = draw(st.sampled_from(["ignore", "allow"]))
    return Shape(kind, type("Made", (pydantic.BaseModel,), namespace, extra=extra), members)


def value_of(draw, shape, may_be_wrong):
    if may_be_wrong and draw(st.integers(0, 4)) == 4:
        return draw(WRONG)
    if shape.kind in SCALARS:
        return draw(SCALARS[shape.kind])
    if shape.kind == "optional":
        return value_of(draw, shape.members[0], may_be_wrong) if draw(st.booleans()) else None
    if shape.kind is set:
        return draw(st.sets(st.integers(), max_size=3))
    if shape.kind in (list, tuple, dict):
        items = {
            key: value_of(draw, shape.members[0], may_be_wrong) for key in draw(st.lists(TEXT, max_size=2))
        }
        return items if shape.kind is dict else shape.kind(items.values())
    is_subclass = may_be_wrong and draw(st.integers(0, 9)) == 9
    cls = type(shape.annotation)("Derived", (shape.annotation,), {}) if is_subclass else shape.annotation
    return instance_of(draw, cls, shape, may_be_wrong)


def instance_of(draw, cls, shape, may_be_wrong):
    fields = {f"f{n}": value_of(draw, member, may_be_wrong) for n, member in enumerate(shape.members)}
    return cls.model_construct(**fields) if shape.kind == "model" else cls(**fields)


def described(value, shape=None):
    """Every class and value as plain data. With a shape, the harmless conversions are made first."""
    kind, members = (shape.kind, shape.members) if shape else (None, ())
    if kind == "optional":
        return described(value, members[0])
    if kind in NUMBERS and type(value) in NUMBERS and math.isfinite(value) and kind(value) == value:
        value = Decimal(str(value)) if kind is Decimal else kind(value)
    if kind in (list, tuple, set) and type(value) in (list, tuple, set):
        is_lossless = kind is not set or len(set(map(repr, value))) == len(value)
        value = kind(value) if is_lossless else value
    item = members[0] if type(value) is kind and members else None
    if isinstance(value, dict):
        return dict, {repr(key): described(each, item) for key, each in value.items()}
    if isinstance(value, list | tuple | set):
        items = [described(each, item) for each in value]
        return type(value), sorted(items, key=repr) if isinstance(value, set) else items
    if hasattr(value, "f0"):
        names = [name for name in ("f0", "f1", "f2") if hasattr(value, name)]
        shapes = dict(zip(names, members, strict=False))
        fields = [described(getattr(value, name), shapes.get(name)) for name in names]
        return type(value), fields, getattr(value, "model_extra", None) or None
    return type(value), value.isoformat() if isinstance(value, date) else repr(value)


def generated(data, may_be_wrong):
    shape = data.draw(classes(2, has_hooks=may_be_wrong))
    cls = command("properties.made")(shape.annotation)
    return shape, [instance_of(data.draw, cls, shape, may_be_wrong) for _ in range(4)]


def arrival(message):
    body = prepare(message, "properties", {}).body
    return lambda: message_type(type(message)).decode(body)


@settings(max_examples=200)
@given(st.data())
def test_a_well_typed_message_arrives_equal(data):
    _, messages = generated(data, may_be_wrong=False)
    for message in messages:
        assert described(arrival(message)()) == described(message)


@settings(max_examples=400)
@given(st.data())
def test_any_message_arrives_equal_or_is_refused_with_a_path(data):
    shape, messages = generated(data, may_be_wrong=True)
    for message in messages:
        expected = described(message, shape)
        try:
            receive = arrival(message)
        except InvalidMessage as error:
            assert " - at `$" in str(error)
        else:
            assert described(receive()) == expected
