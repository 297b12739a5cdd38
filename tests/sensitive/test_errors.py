"""What is shown of a sensitive message's errors and bodies, and who can reveal the rest."""

import json
import logging
from contextlib import closing
from dataclasses import dataclass

import httpx
import msgspec
import pydantic
import pytest
from playwright.sync_api import expect

from postroad import (
    Bus,
    Context,
    DeadLettered,
    DeclarationError,
    Envelope,
    Fault,
    Reject,
    Retry,
    command,
    document,
    event,
    step,
)
from postroad.console import Console, serving
from postroad.core.messages.hidden_errors import safe_text
from postroad.core.messages.sensitive import MASK, masked_json
from postroad.core.messages.types import message_type
from postroad.operations import NotFound, Refused, Selection, Subject
from postroad.testing import Harness
from tests.console.helpers import READ_ONLY, TOKEN
from tests.support.browser import TIMEOUT_MS

CARD, PART = "4111-2222-3333", "2222-33"
ONCE = Retry(attempts=1)


@document("errors.card", sensitive="pan")
@dataclass
class Card:
    pan: str


@command("errors.charge", key="account")
@dataclass
class Charge:
    account: str
    cents: int
    card: Card


@event("errors.shipped", key="account")
@dataclass
class Shipped:
    account: str


@document("errors.pin", sensitive="digits")
class Pin(msgspec.Struct, array_like=True):
    digits: str


@pytest.fixture
def bus():
    bus = Bus("shop")

    @bus.handler(retry=ONCE)
    def charge(message: Charge) -> None:
        raise ValueError(f"declined {message.card.pan[5:]}")

    return bus


@pytest.fixture
def test(bus, store_url):
    with Harness(bus, store=store_url, raise_errors=False) as harness:
        yield harness


def send_body(bus, id, body, channel="errors.charge"):
    bus.send(Envelope(id=id, channel=channel, type=channel, source="theirs", body=body.encode()))


def test_an_error_is_its_class_and_place_until_a_recorded_reveal(bus, test, ops, cli):
    bus.send(Charge("ann", 5, Card(CARD)), id="c-1")
    test.drain()
    letter = ops.dead.show("c-1")
    assert (
        letter.error.startswith("ValueError at test_errors.py:") and "in charge (text hidden)" in letter.error
    )
    assert 'raise ValueError(f"declined' in letter.failures[0].traceback and PART not in repr(letter)

    ops.mending.edit("c-1", letter.content.body.text.replace("5", "6").encode())
    [error] = ops.secrets.reveal("c-1").errors
    assert (error.subscription, error.error) == ("charge", "ValueError: declined 2222-3333")
    action = ops.dead.show("c-1").actions[-1]
    assert (action.verb, action.operator) == ("reveal", "ada")
    assert "ValueError: declined 2222-3333" in cli("reveal", "c-1").out
    assert cli("reveal", "--number", letter.message.number, "--json").json()["body"] is None
    assert "say which message" in cli("reveal").err
    with pytest.raises(NotFound):
        ops.secrets.reveal("c-2")

    ops.erasure.erase(Subject(key="ann"))
    with pytest.raises(Refused, match="has been erased"):
        ops.secrets.reveal(letter.message.number)
    assert test.execute(f"select error from postroad{'_' if 'sqlite' in test.url else '.'}failure") == []


def test_a_body_is_hidden_only_if_its_shape_could_keep_a_value_from_the_masks(bus, test, ops):
    valid = {"account": "a", "cents": 5, "card": {"pan": CARD}}
    bodies = {
        "wrong type": valid | {"cents": "five"},
        "misspelt": {"acount": "a", "cents": 5, "card": {"pan": CARD}},
        "encoded in a text": valid | {"cents": json.dumps(valid)},
        "encoded twice": json.dumps(valid),
        "card encoded twice": valid | {"card": json.dumps(valid["card"])},
        "card as a text": valid | {"card": CARD},
        "renamed": valid | {"card": {"number": CARD}},
    }
    for id, body in bodies.items():
        send_body(bus, id, json.dumps(body))
    test.drain()

    shown = {id: ops.dead.show(id) for id in bodies}
    assert [each.content.body.form for each in shown.values()] == ["json"] * 3 + ["hidden"] * 4
    assert [id for id, each in shown.items() if PART in repr(each)] == []
    assert shown["wrong type"].error == "not a valid Charge: Expected `int`, got `str` - at `$.cents`"
    assert shown["misspelt"].error == "not a valid Charge: Object missing required field `account`"
    assert json.loads(ops.secrets.reveal("renamed").body.text) == bodies["renamed"]
    with pytest.raises(Refused, match="no hidden error or body"):
        ops.secrets.reveal("misspelt")


def test_an_error_that_was_stored_in_the_clear_is_hidden_when_read(bus, store_url, ops):
    alerts = []

    @bus.handler
    def alert(letter: DeadLettered) -> None:
        alerts.append(letter.error)

    with Harness(bus, store=store_url, raise_errors=False) as test:
        bus.send_many([Charge("ann", 5, Card(CARD)), Charge("bob", 5, Card(CARD))])
        fault = Fault("r", "errors.charge", "shop/charge", "failed", f"KeyError: {PART}")
        bus.send(fault, id="fault", to="unheard")
        test.drain()
        trace = (
            f'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    f()\nKeyError: {PART}\n'
        )
        with ops.store.database.writing() as sql:
            sql(
                "update postroad.failure set error = :error, traceback = :trace",
                error=f"KeyError: {PART}",
                trace=trace,
            )
            sql(
                "update postroad.delivery set error = 'KeyError: ' || key || :part, announced = false,"
                " died_at = died_at + 1 where state = 'dead'",
                part=PART,
            )
        test.drain()

    [group] = ops.dead.groups()
    letter = ops.dead.show(group.example.ref)
    [stored_fault] = ops.trace("fault").messages
    assert alerts[2:] == [letter.error] * 2 == ["KeyError (text hidden)"] * 2
    assert 'File "a.py", line 3' in letter.failures[0].traceback
    assert PART not in repr([group, letter, ops.trace(letter.id), ops.content(stored_fault)])
    assert list(ops.dead.each(Selection(error=PART))) == []
    assert len(list(ops.dead.each(Selection(group=group.id)))) == 2
    assert trace in [each.traceback for each in ops.secrets.reveal(letter.ref).errors]


def test_a_handler_that_lacks_the_class_learns_from_the_store(store_url, ops, caplog):
    bus = Bus("audit")

    @bus.handler(on="errors.foreign", retry=ONCE)
    def audit(envelope: Envelope) -> None:
        raise ValueError(envelope.body)

    with Harness(Bus("other"), store=store_url), ops.store.database.writing() as sql:
        sql("insert into postroad.sensitive values ('errors.foreign', 'iban')")
    with Harness(bus, store=store_url, raise_errors=False) as test:
        send_body(bus, "x", json.dumps({"iban": CARD}), "errors.foreign")
        test.drain()
        assert "(text hidden)" in test.dead[0].error and PART not in caplog.text
    assert json.loads(ops.dead.show("x").content.body.text) == {"iban": MASK}


def test_a_log_format_of_the_applications_own_gets_no_sensitive_value(caplog):
    bus, log = Bus("shop"), logging.getLogger("shop")

    @bus.handler
    def charge(message: Charge) -> None:
        log.warning("charging %s for %d%%", message.card.pan, 100)
        log.warning(message)
        log.warning("done with %s", message.account)

    with Harness(bus) as test:
        bus.send(Charge("ann", 5, Card(CARD)))
        test.drain()
    assert caplog.messages[0] == f"charging {MASK} for 100%" and caplog.records[2].args == ("ann",)
    assert PART not in repr([vars(each) for each in caplog.records])


def test_a_run_is_sensitive_through_its_state_or_what_it_sends(store_url, ops, caplog):
    bus = Bus("shop")

    @bus.process(by="account", retry=ONCE)
    @dataclass
    class Payment:
        means: Card | None = None
        pin: Pin | None = None

        @step(starts=True)
        def begin(self, charge: Charge) -> None:
            self.means, self.pin = charge.card, Pin(PART)

        @step
        def capture(self, shipped: Shipped) -> None:
            raise ValueError(self.means.pan[5:])

    @bus.handler(retry=ONCE)
    def returns(shipped: Shipped) -> Charge:
        raise ValueError(CARD)

    @bus.handler(retry=ONCE)
    def sends(shipped: Shipped, ctx: Context) -> None:
        ctx.send(Card(CARD))
        raise ValueError(CARD)

    @bus.handler
    def plain(shipped: Shipped) -> None:
        raise Reject("no address")

    with Harness(bus, store=store_url, raise_errors=False) as test:
        bus.send(Charge("ann", 5, Card(CARD)))
        test.drain()
        id = bus.send(Shipped("ann"))
        test.drain()
    letters = [ops.dead.show(each.ref) for each in ops.dead.each()]
    [instance] = ops.waiting.openings()
    assert sorted(each.error.endswith("(text hidden)") for each in letters) == [False, True, True, True]
    assert instance.details["state"] == {"means": {"pan": MASK}, "pin": MASK}
    assert PART not in repr([letters, ops.trace(id)]) + caplog.text
    assert len(ops.secrets.reveal(id).errors) == 3


def test_an_http_status_and_an_expiry_stay_visible(store_url, ops):
    bus = Bus("shop")

    @bus.handler(retry=ONCE)
    def charge(message: Charge) -> None:
        httpx.Response(message.cents, request=httpx.Request("POST", f"http://bank/{CARD}")).raise_for_status()

    with Harness(bus, store=store_url, raise_errors=False) as test:
        bus.send_many(Charge(str(status), status, Card(CARD)) for status in (402, 503))
        bus.send(Charge("late", 200, Card(CARD)), expires=1, delay=0.5)
        ops.control.pause("charge")
        test.advance(2)
        ops.control.resume("charge")
        test.drain()
    assert sorted(each.cause.partition(" at ")[0] for each in ops.dead.groups()) == [
        "HTTPStatusError, HTTP 402",
        "HTTPStatusError, HTTP 503",
        "it expired before it could be handled",
    ]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("HandlerTimeout: the handler ran past its timeout of 5 s", None),
        ("waited 60 s for errors.shipped ann", None),
        ("the group 'ann' had closed", None),
        ("not a valid Pay: Field required - at `$.lines[0].cents`", None),
        (
            "not a valid Pay: Field required - at `$.pan.4111.x`",
            "not a valid Pay: Field required (text hidden) - at `$.pan`",
        ),
        ("not a valid Pay: Value error, bad 4111 - at `$.x`", "not a valid Pay: (text hidden) - at `$.x`"),
        (
            "not a valid Pay: Extra inputs are not permitted - at `$.4111`",
            "not a valid Pay: Extra inputs are not permitted (text hidden)",
        ),
        (
            """a.csv, row 2, column "Sum": '4111x' is not a number""",
            'a.csv, row 2, column "Sum": is not a number (text hidden)',
        ),
        ("ValueError: 4111, row 2: the cell is empty", "ValueError (text hidden)"),
        ("ValueError: 4111 is refused whole: (text hidden)", "ValueError (text hidden)"),
        ("a function of its binding failed: KeyError: '4111'", "(text hidden)"),
        ("DE89370400440532013000", "(text hidden)"),
    ],
)
def test_only_text_that_is_known_to_hold_no_value_is_kept(text, shown):
    assert safe_text(text, {"pan"}) == (shown or text)
    assert safe_text(shown or text, {"pan"}) == (shown or text)


def test_a_body_does_not_pass_for_another_member_of_a_union():
    class Cash(pydantic.BaseModel):
        cents: int = 0

    @command("errors.either")
    class Either(pydantic.BaseModel):
        means: list[Card | Cash | int]

    def shown(*means):
        declared = message_type(Either)
        return masked_json(json.dumps({"means": means}).encode(), declared.sensitive, [declared.schema])

    assert json.loads(shown({"pan": CARD}, {"cents": 5}, 7))["means"] == [{"pan": MASK}, {"cents": 5}, 7]
    assert shown({"number": CARD}) is shown(CARD) is shown([CARD]) is None


def test_a_nested_or_inherited_sensitive_field_cannot_be_a_key():
    class Outer(pydantic.BaseModel):
        card: Card

    @dataclass
    class GiftCard(Card):
        pass

    with pytest.raises(DeclarationError, match=r"`card\.pan` cannot be sensitive"):
        command("errors.outer", key="card.pan")(Outer)
    with pytest.raises(DeclarationError, match="`pan` cannot be sensitive"):
        command("errors.gift", id="pan")(GiftCard)


def test_only_a_full_operator_reveals_in_the_console(bus, sqlite_url, browser):
    with (
        Harness(bus, store=sqlite_url, raise_errors=False) as test,
        closing(Console(bus, token=TOKEN, read_only_token=READ_ONLY)) as console,
        serving(console) as url,
        browser.new_context(viewport={"width": 390, "height": 800}) as context,
    ):
        bus.send(Charge("ann", 5, Card(CARD)), id="c-1")
        test.drain()
        address, page = url.partition("/?")[0], context.new_page()
        page.set_default_timeout(TIMEOUT_MS)

        page.goto(console.sign_in_url(address, read_only=True))
        page.goto(f"{address}/dead/letter?ref=c-1")
        expect(page.locator("main")).to_contain_text("(text hidden)")
        assert PART not in page.content() and "Reveal…" not in page.content()
        assert context.request.post(f"{address}/reveal?number=1").status == 403

        page.goto(console.sign_in_url(address))
        assert PART not in context.request.get(f"{address}/reveal?number=1").text()
        page.goto(f"{address}/dead/letter?ref=c-1")
        page.get_by_text("Reveal…").click()
        page.get_by_role("button", name="Reveal and record").click()
        expect(page.locator("main")).to_contain_text("ValueError: declined 2222-3333")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        page.locator("main").get_by_role("link", name="Activity").click()
        expect(page.locator("main")).to_contain_text("reveal")
