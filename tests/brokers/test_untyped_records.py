"""Records of a shared topic whose type the binding cannot tell. None of this needs a server."""

from contextlib import closing, contextmanager
from dataclasses import dataclass
from threading import Event
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from postroad import Bus, Envelope, Raw, Tombstone, Topic, event
from postroad.brokers.protocol import Received
from postroad.cli.commands import app as cli
from postroad.operations import Operations, Refused, Selection
from postroad.sending.intake import Intake
from postroad.testing import Harness


@event("untyped.opened", key="case")
@dataclass
class Opened:
    case: str


@event("untyped.closed", key="case", id="case")
@dataclass
class Closed:
    case: str


@event("untyped.paid", key="case", sensitive="card")
@dataclass
class Paid:
    case: str
    card: str


def kind_of(raw):
    return {"open": Opened, "close": Closed}.get(raw.data["kind"])


@contextmanager
def reading(bus, store_url=None, **options):
    """Yields a harness with `arrive(key, body)`, which passes a record through the bus's own intake."""
    bus.bind(Opened | Closed | Paid, Topic("crm"), broker="kafka://127.0.0.1:1", type=kind_of, **options)
    source, offsets = bus.application().sources[0], iter(range(100))
    [channel] = [each.channel for each in source._link.interests if each.channel.startswith("untyped.")]

    def arrive(key, body):
        offset, body = next(offsets), body and body.encode()
        envelope = Envelope(
            id=f"at-{offset}", channel=channel, type=channel, source="crm", key=key, body=body
        )
        raw = Raw(body=body, key=key and key.encode(), properties={"topic": "crm", "offset": offset})
        batch = [Received(envelope, "position", raw=raw, has_type=False)]
        consumer = SimpleNamespace(receive=lambda *_: batch, acknowledge=lambda: None)
        source._take(Intake(bus.application(), 1, "intake", Event(), lambda: None), consumer)
        test.drain()

    with Harness(bus, store=store_url) as test, closing(Operations(test.url)) as operations:
        test.arrive, test.operations = arrive, operations
        yield test


@pytest.fixture
def bus():
    bus = Bus("cases")
    bus.seen = []

    @bus.handler
    def follow(change: Opened | Closed) -> None:
        bus.seen.append(change)

    return bus


def test_an_operator_gives_a_record_its_type_and_it_keeps_its_place(bus, store_url):
    with reading(bus, store_url) as test:
        test.arrive("a", '{"kind": "shut", "case": "a"}')
        test.arrive("a", '{"kind": "open", "case": "a"}')
        letter = test.operations.dead.show("at-0")
        assert letter.content.headers == {"postroadraw": "topic crm, offset 0"}
        assert "dead edit --type" in test.dead[0].error and bus.seen == []

        edit = ["dead", "edit", "at-0", "--type", "untyped.closed", "--retry", "--store", test.url]
        assert CliRunner().invoke(cli, edit).output == "Edited a, and retried it.\n"
        test.drain()
        assert bus.seen == [Closed("a"), Opened("a")] and test.dead == []


def test_a_type_is_refused_for_a_typed_record_a_duplicate_or_another_handler(bus):
    with reading(bus) as test:
        test.arrive("a", '{"kind": "close", "case": "a"}')
        test.arrive("a", '{"kind": "shut", "case": "a"}')
        test.arrive("b", '{"kind": "open"}')
        for id, type, why in [
            ("at-1", "untyped.closed", "which another message has"),
            ("at-1", "untyped.paid", "follow does not take"),
            ("at-2", "untyped.closed", "known already"),
        ]:
            with pytest.raises(Refused, match=why):
                test.operations.mending.edit(id, None, type=type)


def test_a_retry_does_not_pass_a_record_without_a_key_off_as_the_first_type(bus):
    with reading(bus) as test:
        test.arrive(None, '{"kind": "merge", "case": "a"}')
        test.operations.mending.retry(Selection(ids=("at-0",)))
        test.drain()
        assert bus.seen == [] and "fits no type" in test.dead[0].error


def test_a_record_that_may_be_of_a_sensitive_type_stays_masked():
    bus = Bus("cases")

    @bus.handler
    def follow(change: Opened | Paid) -> None: ...

    with reading(bus) as test:
        test.arrive("a", '{"kind": "pay", "case": "a", "card": "4111"}')
        assert "4111" not in test.operations.dead.show("at-0").content.body.text
        with pytest.raises(Refused, match="sensitive"):
            test.operations.mending.edit("at-0", None, type="untyped.opened")


def test_a_tombstone_goes_to_the_handler_that_takes_it():
    bus, seen = Bus("cases"), []

    @bus.handler
    def begin(opened: Opened) -> None: ...

    @bus.handler
    def end(closed: Closed | Tombstone) -> None:
        seen.append(closed)

    with reading(bus) as test:
        test.arrive("a", None)
        assert seen == [Tombstone("untyped.closed", "a")] and test.dead == []


@pytest.mark.parametrize(("unknown", "letters"), [("dead", 1), ("skip", 0)])
def test_a_tombstone_that_nobody_takes_is_unknown(bus, unknown, letters):
    with reading(bus, unknown=unknown) as test:
        test.arrive("a", None)
        assert len(test.dead) == letters and bus.seen == []
