"""Generates message types that nest a sensitive one, damaged bodies for them, and errors that quote it."""

import base64
import dataclasses
import json
import logging
import types
from typing import Annotated, Any, Generic, NamedTuple, NewType, Optional, TypeVar

import msgspec
import psycopg
import pydantic
from typing_extensions import TypeAliasType, TypedDict

from postroad import Reject, RetryAfter, command, document
from postroad.core.messages.types import message_type

T = TypeVar("T")
log = logging.getLogger("payments")


class Nested(NamedTuple):
    annotation: Any
    value: Any
    has_pydantic: bool = False
    has_struct: bool = False


def make_class(kind, name, fields):
    annotations = dict(fields)
    if kind == "dataclass":
        return dataclasses.make_dataclass(name, fields)
    if kind == "named tuple":
        return NamedTuple(name, fields)
    if kind == "typed dict":
        return TypedDict(name, annotations)
    if kind in ("pydantic", "aliased pydantic"):
        aliases = {"alias_generator": lambda each: f"the-{each[::-1]}", "populate_by_name": True}
        config = pydantic.ConfigDict(**aliases) if kind == "aliased pydantic" else None
        return pydantic.create_model(name, __config__=config, **{each: (cls, ...) for each, cls in fields})
    rename = (lambda each: f"the{each[::-1]}") if kind == "renamed struct" else None
    return msgspec.defstruct(name, fields, rename=rename, array_like=kind == "array struct")


def class_kinds(inner):
    """Pydantic cannot hold a Struct."""
    kinds = ["dataclass", "struct", "renamed struct", "array struct"]
    return kinds if inner.has_struct else [*kinds, "pydantic", "aliased pydantic"]


def around(inner, kind, annotation, value):
    return Nested(
        annotation, value, inner.has_pydantic or "pydantic" in kind, inner.has_struct or "struct" in kind
    )


def sensitive_class(random, name, secret):
    nothing = Nested(None, None)
    kind, field = random.choice(class_kinds(nothing)), f"pan_{name}"
    annotation, value = random.choice([(str, secret), (list[str], [secret]), (dict[str, int], {secret: 1})])
    cls = make_class(kind, f"Card_{name}", [("holder", str), (field, annotation)])
    document(f"generated.card.{name}", sensitive=field)(cls)
    if random.random() < 0.2:
        cls = types.new_class(f"Sub_{name}", (cls,))
        cls = dataclasses.dataclass(cls) if kind == "dataclass" else cls
    return around(nothing, kind, cls, cls(**{"holder": "ann", field: value}))


def wrap(random, name, inner):
    cls, value = inner.annotation, inner.value
    plain = {
        "list": lambda: (list[cls], [value, value]),
        "tuple": lambda: (tuple[int, cls], (1, value)),
        "dict": lambda: (dict[str, cls], {"a": value}),
        "optional": lambda: (Optional[cls], value),  # noqa: UP045
        "union": lambda: (Optional[cls] | int, value),  # noqa: UP045
        "annotated": lambda: (Annotated[cls, "a note"], value),
        "new type": lambda: (NewType(f"New_{name}", cls), value),
        "alias": lambda: (TypeAliasType(f"Alias_{name}", cls), value),
    }
    kind = random.choice([*plain, *class_kinds(inner), "generic", "named tuple", "typed dict"])
    if kind in plain:
        return around(inner, kind, *plain[kind]())
    if kind == "generic":
        box = dataclasses.make_dataclass(f"Box_{name}", [("item", T)], bases=(Generic[T],))
        return around(inner, kind, box[cls], box(value))
    holder = make_class(kind, f"Holder_{name}", [("cents", int), ("paid_with", cls)])
    return around(inner, kind, holder, holder(cents=5, paid_with=value))


def generated_message(random, name, secret):
    """A command that declares nothing sensitive itself. Types that JSON cannot carry are drawn again."""
    while True:
        try:
            inner = sensitive_class(random, name, secret)
            for level in range(random.randrange(4)):
                inner = wrap(random, f"{name}_{level}", inner)
            cls = make_class(
                random.choice(class_kinds(inner)), f"Pay_{name}", [("payment", inner.annotation)]
            )
            message = cls(payment=inner.value)
            command(f"generated.pay.{name}")(cls)
            message_type(cls).round_trip.encode(message)
            return message, message_type(cls).encode(message)
        except Exception:
            name += "x"


def damaged(random, body):
    """The body as a careless sender might write it."""
    text = body.decode()

    def at_some_depth(value, change):
        if isinstance(value, dict | list) and value and random.random() < 0.7:
            step = list(value)[-1] if isinstance(value, dict) else -1
            if isinstance(value[step], dict | list):
                value[step] = at_some_depth(value[step], change)
                return value
        return change(value)

    def renamed(value):
        return (
            {f"old{n}": each for n, each in enumerate(value.values())} if isinstance(value, dict) else value
        )

    changes = [
        json.dumps,
        lambda value: base64.b64encode(json.dumps(value).encode()).decode(),
        lambda value: list(value.values()) if isinstance(value, dict) else {"items": value},
        lambda value: {"data": json.dumps(value)},
        renamed,
    ]
    changed = [json.dumps(at_some_depth(json.loads(text), change)) for change in changes]
    return [each.encode() for each in [text[:-1], json.dumps(text), *random.sample(changed, 3)]]


class Strict(pydantic.BaseModel):
    number: int


def failures(postgres_url):
    """Each takes the secret and raises."""

    def partly(secret):
        raise ValueError(f"declined: ...{secret[5:]} and {secret[:9].upper()}")

    def in_pydantic(secret):
        Strict(number=secret * 5)  # which it quotes with the middle left out

    def in_postgres(secret):
        with psycopg.connect(postgres_url) as db:
            db.execute("create temporary table t (card text check (card = ''))")
            db.execute("insert into t values (%s)", [secret * 5])

    def chained(secret):
        try:
            {}[secret[2:]]
        except KeyError as error:
            raise Reject("no such card") from error

    def while_handling(secret):
        try:
            int(secret[:-2])
        except ValueError as error:
            log.exception("cannot read it")
            log.warning("cannot read it: %s, %r", error, error)
            raise RetryAfter(0, secret[1:]) from None

    def in_a_note(secret):
        error = OSError(2, "not found", secret[3:])
        error.add_note(f"card {secret[1:]}")
        raise error

    def in_a_group(secret):
        raise ExceptionGroup(secret[1:], [ValueError(secret[2:]), TypeError(secret[3:])])

    def like_a_traceback(secret):
        raise ValueError(
            f'x\n  File "{secret[1:]}", line 1, in f\nValueError at {secret[2:]}:1 in f (text hidden)'
        )

    return [
        partly,
        in_pydantic,
        in_postgres,
        chained,
        while_handling,
        in_a_note,
        in_a_group,
        like_a_traceback,
    ]
