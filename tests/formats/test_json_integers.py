import json
from dataclasses import dataclass, make_dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple, TypedDict

import msgspec
import pydantic
import pytest

from postroad.formats import read_records


@dataclass
class Line:
    count: int


class Size(NamedTuple):
    weight: float
    boxes: int


class Stock(TypedDict):
    left: int


class Boxes(msgspec.Struct, tag=True, rename="camel"):
    box_count: int


class Litres(msgspec.Struct, tag=True):
    volume: float


class Model(pydantic.BaseModel):
    count: int


@pytest.mark.parametrize("model", [Line, Model])
@pytest.mark.parametrize(
    ("text", "expected"), [("3.0", 3), ("-3.00", -3), ("1.2e3", 1200), ("9007199254740993.0", 2**53 + 1)]
)
def test_a_whole_number_is_an_int(model, text, expected):
    for form in ('{"count": %s}\n', '[{"count": %s}]'):
        [record] = read_records((form % text).encode(), model)
        assert record.message == model(count=expected)


@pytest.mark.parametrize("text", ["3.5", "3.0000000000000000001", "1.2345678901234568e+22", "1e999", '"3.0"'])
def test_any_other_number_is_refused_as_it_was_written(text):
    [record] = read_records(f'{{"count":{text}}}'.encode(), Line)
    assert "$.count" in record.problem
    assert text.encode() in record.raw


@pytest.mark.parametrize(
    ("annotation", "given", "kept"),
    [
        (int | str | None, "3.0", "3"),
        (Literal[1, 2], "2.0", "2"),
        (list[Line], '[{"count":3.0,"other":3.0}]', '[{"count":3,"other":3.0}]'),
        (dict[str, tuple[int, ...]], '{"a":[1.0,2.0]}', '{"a":[1,2]}'),
        (tuple[Decimal, int], "[1.0,2.0]", "[1.0,2]"),
        (Size, "[1.0,2.0]", "[1.0,2]"),
        (Stock, '{"left":2.0}', '{"left":2}'),
        (Boxes | Litres, '{"type":"Boxes","boxCount":2.0}', '{"type":"Boxes","boxCount":2}'),
        (Decimal, "3.00", "3.00"),
        (int | float, "3.0", "3.0"),
        (Any, "[3.0]", "[3.0]"),
    ],
)
def test_the_body_changes_only_where_the_class_has_an_int(annotation, given, kept):
    model = make_dataclass("Row", [("n", int), ("value", annotation)])
    [record] = read_records(f'{{"n":1.0,"value":{given}}}'.encode(), model)
    assert record.body == f'{{"n":1,"value":{kept}}}'.encode()


def test_a_cloudevents_data_is_read_alike():
    event = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "line"}
    events = [event | {"data": {"count": 3.0}}, event | {"data": "{", "datacontenttype": "text/plain"}]
    good, bad = read_records(json.dumps(events).encode(), Line)
    assert (good.message, good.envelope.body) == (Line(3), b'{"count":3}')
    assert "not a valid Line" in bad.problem
