"""Codecs that a user writes against `postroad.codecs`."""

import gzip
import json
from contextlib import closing
from dataclasses import dataclass

import msgspec
import pytest

from postroad import Bus, Context, DeclarationError, Envelope, Group, InvalidMessage, Reject, command, event
from postroad.codecs import Codec, SchemaCodec, json_codec
from postroad.contracts.check import Check
from postroad.operations import Operations, Refused, Selection
from postroad.testing import Harness


class Reading:
    """The built-in JSON codec cannot carry this class."""

    sensor: str
    degrees: int

    def __init__(self, sensor, degrees):
        self.sensor, self.degrees = sensor, degrees


class Csv(SchemaCodec[Reading]):
    content_type = "text/csv"

    def __init__(self, degrees="integer"):
        self._degrees = degrees

    def encode(self, message):
        return f"{message.sensor},{message.degrees}".encode()

    def decode(self, body):
        sensor, degrees = body.decode().split(",")
        return Reading(sensor.strip(), int(degrees))

    def json_schema(self):
        properties = {"sensor": {"type": "string"}, "degrees": {"type": self._degrees}}
        return {"type": "object", "properties": properties, "required": list(properties)}


class Gzip:
    """A factory: it is built from the message class."""

    content_type = "application/gzip"

    def __init__(self, cls):
        self._json = json_codec(cls)

    def encode(self, message):
        return gzip.compress(self._json.encode(message), mtime=0)

    def decode(self, body):
        return self._json.decode(gzip.decompress(body))


@command("codecs.scan", key="folder", id="name", codec=Gzip)
@dataclass
class Scan:
    folder: str
    name: str
    pages: set[int]


def declare_reading(codec=None, **options):
    event("codecs.reading", key="sensor", codec=codec or Csv(), **options)(Reading)


def foreign(body, version=1):
    name = "codecs.reading"
    return Envelope(
        id="1", channel=name, type=name, source="plant", body=body, content_type="text/csv", version=version
    )


@pytest.fixture
def bus():
    declare_reading()
    with closing(Bus("codecs")) as bus:
        yield bus


def test_a_handler_gets_the_message_with_its_key_and_content_type(bus, store_url):
    seen, envelopes = [], []

    @bus.handler
    def record(reading: Reading):
        seen.append((reading.sensor, reading.degrees))

    @bus.handler(on="codecs.reading")
    def audit(envelope: Envelope):
        envelopes.append((envelope.key, envelope.content_type, envelope.body))

    with Harness(bus, store=store_url) as test:
        bus.send(Reading("oven", 180))
        bus.send(foreign(b"oven,190"))
        test.drain()
    assert seen == [("oven", 180), ("oven", 190)]
    assert envelopes == [("oven", "text/csv", b"oven,180"), ("oven", "text/csv", b"oven,190")]


def test_a_factory_s_codec_works_with_business_ids_and_stored_parts(bus, store_url):
    groups = []
    first, second = Scan("inbox", "a", {2, 1}), Scan("inbox", "b", set())

    @bus.aggregator(by="folder", size=2, timeout=60)
    def collect(group: Group[Scan]):
        groups.append(list(group))

    with Harness(bus, store=store_url) as test:
        assert bus.send_many([first, first, second]) == ["a", "a", "b"]
        test.drain()
        assert (groups, test.dead) == ([[first, second]], [])


@pytest.mark.parametrize(
    ("reading", "complaint"),
    [
        (Reading(" oven", 180), r"another value - at `\$\.sensor`\. Make the codec's decode give back"),
        (Reading("oven", "180"), r"`str` would arrive as `int` - at `\$\.degrees`"),
        (Reading("oven", "hot"), "Give it values that its codec can carry"),
    ],
)
def test_a_message_that_would_change_is_refused_without_being_quoted(bus, reading, complaint):
    with Harness(bus) as test:
        with pytest.raises(InvalidMessage, match=complaint) as refusal:
            bus.send(reading)
        assert test.sent(Reading) == []
    assert not any(value in str(refusal.value) for value in ("oven", "180", "hot"))


def test_a_dead_letter_blocks_its_key_and_shows_its_body(bus, store_url):
    @bus.handler
    def refuse(message: Reading | Scan):
        raise Reject("no")

    with Harness(bus, store=store_url) as test, closing(Operations(store_url)) as operations:
        text = bus.send(Reading("oven", 180))
        bus.send(Reading("oven", 190))
        binary = bus.send(Scan("inbox", "a", set()))
        bus.send(foreign(b"nonsense"))
        test.drain()
        letter = operations.dead.show(text)
        assert (letter.content.content_type, letter.content.body.text) == ("text/csv", "oven,180")
        assert letter.held == 1
        assert operations.dead.show(binary).content.body.form == "base64"
        malformed = operations.dead.show("1")
        assert (malformed.reason, malformed.content.body.text) == ("invalid", "nonsense")


def test_a_body_with_a_sensitive_field_is_hidden_whole(bus, store_url):
    declare_reading(sensitive="degrees")

    @bus.handler
    def refuse(reading: Reading):
        raise Reject("no")

    with Harness(bus, store=store_url) as test, closing(Operations(store_url)) as operations:
        id = bus.send(Reading("oven", 180))
        test.drain()
        body = operations.dead.show(id).content.body
        assert (body.form, body.text) == ("hidden", "")


def contract_with(codec):
    declare_reading(codec)
    bus = Bus("codecs")
    bus.sends(Reading, Scan)
    return bus.contract()


def test_a_contract_has_the_codec_s_schema_or_else_that_of_the_class():
    old = contract_with(Csv())
    reading, scan = old.messages["codecs.reading"], old.messages["codecs.scan"]
    assert (reading.content_type, reading.key, reading.schema) == (
        "text/csv",
        ["sensor"],
        Csv().json_schema(),
    )
    assert scan.content_type == "application/gzip"
    assert scan.schema["$defs"]["Scan"]["required"] == ["folder", "name", "pages"]

    assert list(Check("codecs", contract_with(Csv()), {}).since(old)) == []
    [finding] = Check("codecs", contract_with(Csv(degrees="string")), {}).since(old)
    assert finding.level == "break" and "degrees" in finding.problem


def test_a_contract_names_no_content_type_for_json():
    @event("codecs.plain")
    @dataclass
    class Plain:
        number: int

    bus = Bus("codecs")
    bus.sends(Plain)
    assert b"content_type" not in msgspec.json.encode(bus.contract())


def csv_with(**members):
    return type("Broken", (Csv,), members)()


async def encode_later(self, message): ...


class TakesNoClass(Codec[Reading]):
    def __init__(self): ...


@pytest.mark.parametrize(
    ("codec", "complaint"),
    [
        ("csv", "a str has no decode method"),
        (csv_with(encode=None), "a Broken has no encode method"),
        (csv_with(encode=encode_later), "encode is async"),
        (csv_with(content_type=None), "content_type must be a str"),
        (csv_with(content_type=""), "content_type is empty"),
        (TakesNoClass(), "no attribute 'content_type'"),
        (TakesNoClass, "pass an instance of it"),
        (lambda cls: None, "a NoneType has no encode method"),
    ],
)
def test_a_bad_codec_is_refused_by_the_declaration(codec, complaint):
    with pytest.raises(DeclarationError, match=f"^Reading: .*{complaint}"):
        declare_reading(codec)


def test_encode_must_return_bytes(bus):
    with Harness(bus) as test:
        declare_reading(csv_with(encode=lambda self, message: "oven,180"))
        with pytest.raises(DeclarationError, match="encode returned a str: make it return bytes"):
            bus.send(Reading("oven", 180))
        declare_reading(csv_with(encode=lambda self, message: memoryview(b"oven,180")))
        bus.send(Reading("oven", 180))
        assert [each.degrees for each in test.sent(Reading)] == [180]


def test_decode_must_return_the_message_class(bus):
    declare_reading(csv_with(decode=lambda self, body: {}))
    complaint = "decode returned a dict: make it return a Reading"

    @bus.handler
    def record(reading: Reading): ...

    with Harness(bus) as test:
        with pytest.raises(InvalidMessage, match=complaint):
            bus.send(Reading("oven", 180))
        bus.send(foreign(b"oven,180"))
        test.drain()
        [letter] = test.dead
        assert letter.reason == "invalid" and complaint in letter.error


def test_json_schema_must_return_a_dict():
    with pytest.raises(DeclarationError, match=r"json_schema\(\) must return a JSON Schema as a dict"):
        contract_with(csv_with(json_schema=lambda self: "{}"))


def test_upcasters_need_json(bus):
    with pytest.raises(DeclarationError, match="upcast= works on JSON, and the codec writes text/csv"):
        declare_reading(version=2, upcast={1: dict})

    declare_reading(version=2)

    @bus.handler
    def record(reading: Reading): ...

    with Harness(bus) as test:
        bus.send(foreign(b"180", version=1))
        test.drain()
        assert "make the codec's decode read that version too" in test.dead[0].error


def test_a_custom_json_codec_is_upcast(bus):
    codec = csv_with(
        content_type="application/vnd.reading+json",
        encode=lambda self, message: json.dumps(vars(message)).encode(),
        decode=lambda self, body: Reading(**json.loads(body)),
    )
    declare_reading(codec, version=2, upcast={1: lambda fields: fields | {"sensor": "oven"}})
    with Harness(bus) as test:
        bus.send(foreign(b'{"degrees": 180}', version=1))
        assert [vars(each) for each in test.sent(Reading)] == [{"sensor": "oven", "degrees": 180}]


def test_an_unknown_option_is_named():
    with pytest.raises(TypeError, match="@event has no option 'codecs'"):
        event("codecs.wrong", codecs=Csv())


def test_a_json_codec_that_renames_a_sensitive_field_is_refused():
    class Short:
        content_type = "application/json"

        def encode(self, message):
            return json.dumps({"c": message.card}).encode()

        def decode(self, body):
            return Charge(json.loads(body)["c"])

    @command("codecs.renamed", sensitive="card", codec=Short())
    @dataclass
    class Charge:
        card: str

    bus = Bus("shop")
    with Harness(bus) as test:
        with pytest.raises(DeclarationError, match="`card` under that name"):
            bus.send(Charge("4111"))
        assert test.sent(Charge) == []


def test_a_letter_that_is_not_json_is_masked_in_errors_and_can_be_edited():
    @command("codecs.zipped_charge", key="account", sensitive="card", codec=Gzip)
    @dataclass
    class Charge:
        account: str
        card: str

    bus, seen = Bus("shop"), []

    @bus.handler
    def charge(message: Charge, ctx: Context) -> None:
        if message.card.startswith("4"):
            raise Reject(f"bad card {message.card}")
        seen.append((message, ctx.envelope.key, ctx.envelope.content_type))

    with Harness(bus) as test, closing(Operations(test.url)) as ops:
        id = bus.send(Charge("a", "4111111111111111"))
        test.drain()
        assert [each.error.endswith(" in charge (text hidden)") for each in test.dead] == [True]
        with pytest.raises(Refused):
            ops.mending.edit(id, b'{"account": "b", "card": "5"}')
        ops.mending.edit(id, Gzip(Charge).encode(Charge("b", "5")))
        ops.mending.retry(Selection(ids=(id,)))
        test.drain()
    assert seen == [(Charge("b", "5"), "b", "application/gzip")]
