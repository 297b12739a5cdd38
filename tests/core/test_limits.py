"""What `send` refuses, before the store is touched."""

import re
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pytest

from postroad import Bus, InvalidMessage, command
from postroad.core.limits import MAX_BODY
from tests.support.records import bodies


@command("limits.note", key="key")
@dataclass
class Note:
    key: str = "k"
    cents: int = 0
    data: Any = None


@command("limits.invoice", id="number")
@dataclass
class Invoice:
    number: str


def nested(depth):
    data = []
    for _ in range(depth - 1):
        data = [data]
    return data


REFUSALS = {
    "not a message": ({"key": "k"}, {}, "dict is not a message"),
    "wrong field": (Note(cents="1"), {}, "got `str` - at `$.cents`"),
    "no JSON": (Note(data=object()), {}, "object"),
    "large body": (Note(data="x" * MAX_BODY), {}, "the limit is 16 MiB"),
    "deep body": (Note(data=nested(100)), {}, "deeper than 100 levels"),
    "long key": (Note("é" * 128), {}, "the key is 256 bytes and the limit is 255"),
    "NUL in key": (Note("a\0"), {}, "the key holds a NUL"),
    "long id": (Note(), {"id": "x" * 256}, "the id is 256 bytes"),
    "id no text": (Note(), {"id": 7}, "the id must be a str"),
    "surrogate": (Note(), {"correlation_id": "\ud800"}, "lone surrogate"),
    "empty business id": (Invoice(""), {}, "its id, `number`, is empty"),
    "two ids": (Invoice("1"), {"id": "2"}, "leave id= out"),
    "large headers": (Note(), {"headers": {"a": "x" * 65536}}, "the limit is 64 KiB"),
    "odd header": (Note(), {"headers": {"a": [1]}}, "use a str, int or bool"),
    "pattern": (Note(), {"to": "orders.*"}, "is no channel name"),
    "negative delay": (Note(), {"delay": -1}, "between zero and a hundred years"),
    "naive time": (Note(), {"expires": datetime(2030, 1, 1)}, "has no time zone"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_send_is_refused_with_its_cause(case, sqlite_url, tmp_path):
    message, options, cause = REFUSALS[case]
    with pytest.raises(InvalidMessage, match=re.escape(cause)):
        Bus("test", sqlite_url).send(message, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_message_at_every_limit_is_stored_whole(store_url):
    note = Note("é" * 127 + "x", data=[nested(98), "[" * (MAX_BODY - 1000), "\0"])
    with closing(Bus("test", store_url)) as bus:
        bus.send(note, id="i" * 255, to="c" * 255, correlation_id="r" * 255, headers={"h": "\0" * 10_000})
    assert bodies(store_url, "c" * 255) == [vars(note)]
