"""The targets for the readers of text files."""

from contextlib import suppress
from functools import partial

from fuzz.messages import LINE, Line
from fuzz.target import Target
from postroad import Envelope, InvalidMessage
from postroad.formats import (
    EdifactMessage,
    Record,
    Segment,
    UnreadableFile,
    read_records,
    to_csv,
    to_edifact,
    to_json,
    to_xml,
)
from postroad.formats.cloudevents import from_structured, to_structured

VALUES = """
    item shop count price weight due sent opens lasts urgent unit size reference tags parts extra name value
    1e999 1E+12 1.234,5 1,234.5 (5) $ € EUR 31.01.2030 1/2/30 jan T23:59:60+23:59 9:30pm 0001-01-01 9999-12-31
    ١٢ #N/A ="1" Total P1D [] {} null \\ud800 \\u0000 \ufeff
"""
ATTRIBUTES = """
    specversion id source type time subject datacontenttype dataschema data data_base64 dataversion
    expirytime partitionkey correlationid causationid replyto postroadtenant postroadpriority
    postroadheaders postroadkind postroadhops postroadnobody postroadtime postroadrevision postroadraw
    postroadsplit traceparent application/json application/cloudevents+json text/plain ;charset= utf-16 idna
    0001-01-01T00:00:00+23:59
"""
EVENTS = [
    Envelope(id="1", channel="fuzz.line", type="fuzz.line", source="/shop", body=to_json([LINE], lines=True)),
    Envelope(
        id="2",
        channel="fuzz.raw",
        type="note",
        source="/shop",
        body="Grüße".encode("latin-1"),
        content_type="text/plain; charset=latin-1",
        key="k",
        version=2,
        tenant="acme",
        priority=5,
        headers={"time": "2030-01-31T09:30:00Z", "count": 3},
    ),
]


def read(format: str, classes: list[type | None], content: bytes) -> int:
    good = 0
    for message in classes:
        with suppress(UnreadableFile):
            for record in read_records(content, message, format=format, channel="fuzz.line"):
                _check(record)
                good += record.problem is None
    return good


def _check(record: Record) -> None:
    assert [record.body, record.envelope, record.problem].count(None) == 2
    if record.envelope:
        assert from_structured(to_structured(record.envelope), "fuzz.line").body == record.envelope.body
    if isinstance(message := record.message, EdifactMessage):
        with suppress(InvalidMessage):
            message.datetime("DTM+137")
            for line in message.groups("LIN"):
                line.number("QTY+21", 1, 2)


def _interchanges() -> list[bytes]:
    segments = [
        Segment.of("BGM", 220, "PO+1'é"),
        Segment.of("DTM", (137, "203001310930", 203)),
        Segment.of("LIN", 1, None, ("4006381333931", "EN")),
        Segment.of("QTY", (21, "1,5")),
    ]
    orders = [EdifactMessage(segments, type="ORDERS")]
    return [
        to_edifact(orders, sender="A", recipient="B", reference="1"),
        to_edifact(orders, sender="A", recipient="B", reference="1", charset="UNOW") * 2,
        b"UNA|*,! ~UNB*UNOA|3*A*B*1*7~UNG*X*A*B*1*8~UNH*1*X|D~FTX*a!~b~UNT*3*1~UNE*1*8~UNZ*1*7~",
    ]


def _tables() -> list[bytes]:
    return [
        to_csv([LINE, LINE]),
        b"Week 5\n\nItem;Price;Due;Sent\nA;(1.250,00 EUR);31.01.30;1 Feb 2030 9:30 pm\nTotal;-1250;;\n",
        b'sep=|\nitem|extra|count\n"a\nb"|{"x": 1.5}|1 200\n',
    ]


def _documents() -> list[bytes]:
    return [
        to_xml([LINE, LINE]),
        b'<?xml version="1.0" encoding="latin-1"?><!DOCTYPE a [<!ATTLIST Line shop CDATA "s">]>'
        b'<a xmlns:n="urn:n"><n:Line n:item="1"><price nil="1"/><tag><![CDATA[x]]>&amp;</tag></n:Line></a>',
    ]


def _json_files() -> list[bytes]:
    return [
        to_json([LINE, LINE]),
        to_json([LINE], lines=True) + b'{"item": "1", "count": 3.0}\n{"item":\n{"item": "2"}\n',
        *map(to_structured, EVENTS),
    ]


EDIFACT = Target(
    partial(read, "edifact", [EdifactMessage]),
    _interchanges,
    "UNA UNB UNG UNH UNT UNE UNZ BGM UNOA UNOC UNOE UNOY ?' :+.? \ufeff",
)
CSV = Target(partial(read, "csv", [Line, None]), _tables, VALUES + ' sep= ","')
XML = Target(
    partial(read, "xml", [Line]),
    _documents,
    VALUES + " <Line> </Line> <!ENTITY <!ATTLIST SYSTEM &#x xmlns: utf-16 shift_jis <!-- --> <? ?>",
)
JSON = Target(partial(read, "json", [Line, None]), _json_files, VALUES + ATTRIBUTES + " NaN //")
