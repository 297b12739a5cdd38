"""A message arrives as it was sent, or `send` refuses it and names the field."""

import enum
import json
import math
import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from asyncpg.pgproto.pgproto import UUID as RowUUID
from django.utils.safestring import mark_safe
from pydantic import BaseModel, Field

from postroad import Bus, InvalidMessage, PostroadError, command, event, step
from postroad.core.messages.outgoing import prepare
from postroad.core.messages.types import message_type
from postroad.endpoints import ClaimCheck
from postroad.testing import Harness

T = TypeVar("T")
ID = "12345678-1234-5678-1234-567812345678"
BERLIN = ZoneInfo("Europe/Berlin")
numbers = count()


def declared(cls, **options):
    return command(f"fidelity.case{next(numbers)}", **options)(cls)


def as_dataclass(annotation, value):
    return declared(make_dataclass("Case", [("it", annotation)]))(value)


def as_struct(annotation, value):
    return declared(msgspec.defstruct("Case", [("it", annotation)]))(value)


def as_model(annotation, value):
    """Not validated, as after an assignment."""
    return declared(pydantic.create_model("Case", it=(annotation, ...))).model_construct(it=value)


every_kind = pytest.mark.parametrize("holding", [as_dataclass, as_struct, as_model])


def arrival(message):
    return message_type(type(message)).decode(prepare(message, "fidelity", {}).body)


def refusal(message):
    with pytest.raises(InvalidMessage) as raised:
        prepare(message, "fidelity", {})
    return str(raised.value)


@dataclass
class Animal:
    name: str


@dataclass
class Dog(Animal):
    breed: str


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Size(enum.StrEnum):
    SMALL = "small"


class Point(NamedTuple):
    x: float
    tags: list[str]


class Price(BaseModel):
    cents: int

    @pydantic.field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


class Counted(BaseModel):
    read: int = Field(1, validation_alias="Qty")
    written: int = Field(1, serialization_alias="Amount")


def test_a_handler_gets_what_was_sent_and_nothing_of_a_refused_message(store_url):
    bus, seen = Bus("fidelity"), []
    refused = {
        "$.it.cents": as_model(Price, Price(cents=5)),
        "$.it[0]": as_dataclass(list[Animal], [Dog("Rex", "pug")]),
        "$.it.x": as_struct(Point, Point(math.inf, [])),
    }
    wrong = [as_dataclass(float | None, math.inf), as_dataclass(str, b"abcd"), as_dataclass(bytes, "abcd")]
    message = as_model(Counted, Counted(Qty=50, written=60))

    @bus.handler
    def take(message: type(message)):
        seen.append(message)

    with closing(bus), Harness(bus, store=store_url) as test:
        for path, each in [*refused.items(), *(("$.it", each) for each in wrong)]:
            with pytest.raises(InvalidMessage) as raised:
                bus.send(each)
            assert f"at `{path}`" in str(raised.value)
            assert test.sent(type(each)) == []
        bus.send(message)
        test.drain()
    assert [(each.it.read, each.it.written) for each in seen] == [(50, 60)]


@every_kind
@pytest.mark.parametrize(
    ("annotation", "value", "path", "remedy"),
    [
        (Animal, Dog("hush", "hush"), "$.it", "tagged union"),
        (dict[str, list[Animal]], {"hush": [Animal("a"), Dog("a", "b")]}, "$.it[...][1]", "tagged union"),
        (Animal, {"name": "hush"}, "$.it", "Convert it to `Animal`"),
        (float | None, math.inf, "$.it", "no infinity"),
        (list[float], [1.0, math.nan], "$.it[1]", "no infinity"),
        (Any, [-math.inf], "$.it[0]", "no infinity"),
        (str, b"hush", "$.it", "Convert it to `str`"),
        (bytes, "hush", "$.it", "Convert it to `bytes`"),
        (int, True, "$.it", ""),
        (float, 2**53 + 1, "$.it", "Convert it to `float`"),
        (UUID, ID, "$.it", "Convert it to `UUID`"),
        (Colour, "red", "$.it", "Convert it to `Colour`"),
        (Colour, "hush", "$.it", "declared type"),
        (Literal["a"], "hush", "$.it", "declared type"),
        (dict[str, int], {"hush": "hush"}, "$.it[...]", "declared type"),
        (str, Colour.RED, "$.it", "Convert it to `str`"),
        (Decimal, 0.1, "$.it", "Convert it to `Decimal`"),
        (set[int], [1, 1], "$.it", "Convert it to `set`"),
        (set[tuple[int, int]], [[1, 2]], "$.it", "Convert it to `set`"),
        (Any, datetime(2026, 1, 1), "$.it", "not Any"),
        (dict, {"hush": Decimal(1)}, "$.it[...]", "not Any"),
        (dict[str, Any], {"hush": (1, 2)}, "$.it[...]", "not Any"),
        (list, [{1}], "$.it[0]", "not Any"),
        (Any, Size.SMALL, "$.it", "not Any"),
        (Any, mark_safe("hush"), "$.it", "not Any"),
        (list[Any], [mark_safe("hush"), object()], "$.it[1]", "cannot be written as JSON"),
        (Any, OrderedDict(a=1), "$.it", "not Any"),
        (Any, Animal("hush"), "$.it", "not Any"),
        (dict, {1: "hush"}, "$.it[...]", "type of the keys"),
        (list[Any], ["hush", object()], "$.it[1]", "cannot be written as JSON"),
        (list[str], ["hush\ud800"], "$.it[0]", "valid Unicode"),
        (datetime, datetime(2026, 1, 1, tzinfo=timezone(timedelta(seconds=3208))), "$.it", "to UTC"),
    ],
)
def test_a_value_that_would_change_is_refused_without_being_quoted(holding, annotation, value, path, remedy):
    text = refusal(holding(annotation, value))
    assert f"at `{path}`" in text and remedy in text and "hush" not in text


@every_kind
@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (list[int], (1, 2), [1, 2]),
        (Sequence[int] | None, (1, 2), [1, 2]),
        (dict[str, tuple[list[int], float]], {"a": [(1,), 2]}, {"a": ([1], 2.0)}),
        (Point, Point(1, ("a",)), Point(1.0, ["a"])),
        (Annotated[float, "metres"], 3, 3.0),
        (Decimal, 3, Decimal(3)),
        (str, Size.SMALL, "small"),
        (str, mark_safe("<b>"), "<b>"),
        (dict[str, list[str]], {mark_safe("a"): [mark_safe("<b>")]}, {"a": ["<b>"]}),
        (Size, "small", Size.SMALL),
        (frozenset[int], {1}, frozenset({1})),
        (set[int], [1], {1}),
        (dict[str, int], defaultdict(int, a=1), {"a": 1}),
        (UUID, RowUUID(ID), UUID(ID)),
    ],
)
def test_an_equal_value_takes_its_declared_class(holding, annotation, value, expected):
    assert repr(arrival(holding(annotation, value)).it) == repr(expected)


@every_kind
@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Decimal, Decimal("1.500")),
        (float, -0.0),
        (int, 10**30),
        (datetime, datetime(2026, 1, 1)),
        (dict[int, date], {1: date(2026, 1, 1)}),
        (Any, {"a": [1, 1.0, True, None, "b"]}),
        (set[Colour], {Colour.RED}),
        (tuple[set[int], dict[int, int]], ({1}, {2: 3, 1: 4})),
    ],
)
def test_a_well_typed_value_arrives(holding, annotation, value):
    assert repr(arrival(holding(annotation, value)).it) == repr(value)


@every_kind
@pytest.mark.parametrize("fold", [0, 1])
def test_a_zone_arrives_as_its_offset_even_while_the_clocks_change(holding, fold):
    sent = datetime(2026, 10, 25, 2, 30, tzinfo=BERLIN, fold=fold)
    assert arrival(holding(datetime, sent)).it.isoformat() == sent.isoformat()


def test_a_subclass_of_str_is_plain_text_in_every_name():
    @event("fidelity.rendered", key="name")
    @dataclass
    class Rendered:
        name: str

    text = mark_safe("a")
    sent = prepare(Rendered(text), "shop", {"id": text, "tenant": text, "headers": {text: text}})
    assert [type(each) for each in (sent.id, sent.key, sent.tenant)] == [str] * 3
    assert (sent.id, sent.key, sent.tenant, sent.headers) == ("a", "a", "a", '{"a":"a"}')


def test_sets_whose_items_have_no_order_are_written_in_one_order():
    bodies = {
        prepare(holding(set[Colour], {Colour.RED, Colour.BLUE}), "fidelity", {}).body
        for holding in (as_dataclass, as_struct)
    }
    assert bodies == {b'{"it":["blue","red"]}'}


def test_a_generic_class_declares_what_its_arguments_say():
    @dataclass
    class Series(Generic[T]):
        first: T
        rest: list[T]

    assert repr(arrival(as_dataclass(Series[float], Series(1, [2]))).it) == repr(Series(1.0, [2.0]))
    assert "not Any" in refusal(as_dataclass(Series, Series(1, [(2,)])))


def test_a_typed_dict_declares_its_values():
    class Filter(TypedDict):
        ids: list[int]
        rest: Any

    assert arrival(as_dataclass(Filter, {"ids": (1,), "rest": 1})).it == {"ids": [1], "rest": 1}
    assert "not Any" in refusal(as_dataclass(Filter, {"ids": [1], "rest": (1,)}))


def test_code_that_runs_again_on_arrival_must_leave_the_value_alone():
    @declared
    @dataclass
    class Tidied:
        name: str
        length: int = field(init=False)

        def __post_init__(self):
            self.name = self.name.strip()
            self.length = len(self.name)

    @declared
    class Doubled(msgspec.Struct):
        number: int

        def __post_init__(self):
            self.number *= 2

    @declared
    @dataclass
    class Stamped:
        serial: int = field(init=False, compare=False)

        def __post_init__(self):
            self.serial = next(numbers)

    assert vars(arrival(Tidied(" a "))) == {"name": "a", "length": 1}
    assert "at `$.number`. Validators and __post_init__ run again" in refusal(Doubled(1))
    assert "at `$.serial`" in refusal(Stamped())


def test_a_property_that_changes_its_value_is_refused():
    class Doubling:
        def __get__(self, owner, cls):
            return 0 if owner is None else owner.stored

        def __set__(self, owner, value):
            owner.stored = value * 2

    @declared
    @dataclass
    class Described:
        number: int = Doubling()

    assert "at `$.number`" in refusal(Described(1))


def test_a_validator_s_error_does_not_quote_the_value():
    @declared
    class Card(BaseModel):
        number: str

        @pydantic.field_validator("number")
        @classmethod
        def checked(cls, number):
            raise ValueError(f"{number!r} fails the checksum")

    assert "'...' fails the checksum - at `$.number`" in refusal(Card.model_construct(number="4111 1111"))


def test_what_a_model_leaves_out_must_be_what_it_makes_again():
    @declared
    class Account(BaseModel):
        name: str
        note: str = Field("", exclude=True)
        _session: int = 0

        @pydantic.computed_field
        @cached_property
        def initial(self) -> str:
            return self.name[0]

    account = Account(name="ann")
    assert account.initial == arrival(account).initial
    assert "at `$.note`. Remove exclude=True" in refusal(Account(name="ann", note="a"))
    account._session = 1
    assert "private attribute is not sent - at `$._session`" in refusal(account)


def test_extra_fields_arrive_if_they_are_json():
    @declared
    class Open(BaseModel, extra="allow"):
        pass

    assert arrival(Open(size=[1])).size == [1]
    assert "`date` would arrive as `str`" in refusal(Open(day=date(2026, 1, 1)))


def test_a_secret_is_refused_unless_its_serializer_reveals_it():
    class Login(BaseModel):
        password: pydantic.SecretStr

    class Revealed(Login):
        @pydantic.field_serializer("password")
        def reveal(self, password):
            return password.get_secret_value()

    for holding in as_model, as_dataclass:
        assert "asterisks - at `$.it.password`" in refusal(holding(Login, Login(password="hush")))
        assert arrival(holding(Revealed, Revealed(password="hush"))).it.password.get_secret_value() == "hush"


def test_a_union_must_decode_as_the_member_that_was_sent():
    class Cat(BaseModel):
        name: str

    class Fox(BaseModel):
        name: str

    class Card(msgspec.Struct, tag=True):
        number: int

    class Cash(msgspec.Struct, tag=True):
        number: int

    assert "`Fox` would arrive as `Cat`" in refusal(as_model(Cat | Fox, Fox(name="a")))
    assert "members look alike" in refusal(as_model(Decimal | str, "1"))
    assert "members look alike" in refusal(as_model(list[int] | tuple[int, ...], (1,)))
    assert type(arrival(as_struct(Card | Cash, Cash(1))).it) is Cash


def test_pydantic_s_own_conventions_pass():
    class Page(BaseModel, Generic[T]):
        items: list[T]

    @declared
    class Shirt(BaseModel, use_enum_values=True):
        size: Size = Size.SMALL
        price: float = 0

    assert arrival(as_model(Page, Page[int](items=[1]))).it.items == [1]
    assert arrival(Shirt()) == Shirt(size="small", price=0.0)


def test_bytes_that_a_model_cannot_write_name_the_setting():
    assert 'at `$.it`. Set ser_json_bytes="base64"' in refusal(as_model(bytes, b"\xff"))


@pytest.mark.parametrize("holding", [as_dataclass, as_struct])
def test_a_dataclass_or_struct_may_hold_a_model(holding):
    assert arrival(holding(list[Counted], [Counted(Qty=2, written=3)])).it == [Counted(Qty=2, written=3)]
    assert "at `$.it[0].cents`" in refusal(holding(list[Price], [Price(cents=5)]))
    assert "in `Price.cents` - at `$.it`" in refusal(holding(Price, Price.model_construct(cents="a")))


def test_a_long_plain_message_is_still_held_to_the_limits():
    assert arrival(as_dataclass(str, "a" * 10_000)).it == "a" * 10_000
    assert "the limit is 16 MiB" in refusal(as_dataclass(str, "a" * 2**24))
    assert "not a valid Case" in refusal(as_dataclass(int, 10**5000))
    loop = []
    loop.append(loop)
    assert "nests deeper" in refusal(as_dataclass(list, loop))


class Node:
    """It has no `==`, and refers to itself."""

    def __init__(self, at):
        self.at, self.root = at, self


class Pickled:
    content_type = "application/octet-stream"
    encode, decode = staticmethod(pickle.dumps), staticmethod(pickle.loads)


class ToTheSecond:
    content_type = "text/plain"

    def encode(self, node):
        if node.at.tzinfo is None:
            raise ValueError(f"{node.at} has no zone")
        return json.dumps(int(node.at.timestamp())).encode()

    def decode(self, body):
        return Node(datetime.fromtimestamp(json.loads(body), UTC))


def test_a_custom_codec_is_held_to_the_same_promise():
    whole, fraction = datetime(2026, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 0, 5, tzinfo=UTC)
    declared(Node, codec=Pickled())
    assert arrival(Node(fraction)).at == fraction
    declared(Node, codec=ToTheSecond())
    assert arrival(Node(whole)).at == whole
    assert "at `$.at`. Make the codec's decode give back" in refusal(Node(fraction))
    assert "2026" not in refusal(Node(datetime(2026, 1, 1)))


def test_a_claim_check_refuses_an_object_that_would_change(sqlite_url, tmp_path):
    with closing(Bus("fidelity", sqlite_url)) as bus:
        claims = ClaimCheck(bus, tmp_path / "blobs")
        assert claims.load(claims.put(Counted(Qty=2)), Counted).read == 2
        with pytest.raises(InvalidMessage, match=r"at `\$\.cents`"):
            claims.put(Price(cents=5))


def test_the_state_of_a_process_does_not_change_between_steps(store_url):
    bus = Bus("fidelity")

    @event("fidelity.charged", key="account")
    @dataclass
    class Charged:
        account: str
        cents: int

    @bus.process(by="account")
    class Billing(Price):
        cents: int = 0

        @step(starts=True)
        def charge(self, charged: Charged):
            self.cents += charged.cents

    with closing(bus), Harness(bus, store=store_url) as test:
        bus.send(Charged("a", 5))
        with pytest.raises(PostroadError, match=r"another value - at `\$\.cents`"):
            test.drain()
