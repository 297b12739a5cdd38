"""Freeing what is stuck, in a real browser and with a real worker."""

import re
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from postroad.console import Console, serving
from postroad.operations import Operations
from tests.console.helpers import READ_ONLY, TOKEN, Page
from tests.console.test_browser import new_page
from tests.support.waiting import eventually


@pytest.fixture
def app(project):
    app = project.load("tests.operations.apps.stuck")
    project.start("--workers", 1).ready()
    app.waiting = Operations(app.bus.store).waiting
    return app


@pytest.fixture
def address(project, app):
    with (
        closing(Console(project.url, token=TOKEN, read_only_token=READ_ONLY)) as console,
        serving(console) as url,
    ):
        yield url.partition("/?")[0]


@pytest.fixture
def page(browser, address):
    with new_page(browser) as page:
        page.goto(f"{address}/?token={TOKEN}")
        yield page


def act(page, menu, button, notice):
    page.get_by_label(f"Act on {menu}", exact=True).press("Enter")
    page.get_by_role("button", name=button, exact=True).click()
    expect(page.get_by_role("status").filter(has_text=notice)).to_be_visible()


def test_a_search_for_a_parked_order_says_until_when_and_offers_what_to_do(app, address, page):
    app.bus.send_many(app.Place(f"o{n}", f"c{n}", f"item {n:03}") for n in range(120))
    eventually(lambda: app.waiting.messages(limit=200).awaited[119:])

    page.goto(f"{address}/waiting")
    page.get_by_role("link", name="List every parked message").click()
    for first in "item 050", "item 100":
        page.get_by_role("link", name="Next page").click()
        expect(page.locator("main")).to_contain_text(first)
    expect(page.locator("main")).to_contain_text("awaits items.listed item 119")

    page.goto(f"{address}/search?q=o119")
    expect(page.locator("main")).to_contain_text(
        re.compile(r"for items.listed item 119 · deadline in \d+ min")
    )
    app.bus.send(app.Place("later", "dan", "flaky"), delay=86400)
    app.stock("flaky")
    page.goto(f"{address}/trace?id=later")
    act(page, "later", "Run now", "is due now")
    eventually(lambda: app.done() == ["placed later"])
    page.goto(f"{address}/search?q=o118")
    act(page, "o118", "Give up", "is a dead letter now")
    expect(page.locator("main")).to_contain_text("gave up waiting for items.listed item 118")
    page.goto(f"{address}/search?q=o117")
    act(page, "o117", "Cancel the message", "is cancelled")


def test_gaps_groups_and_processes_say_what_they_await_and_are_freed_on_a_phone(app, address, page):
    app.bus.send_many([app.Posted(7, 2), app.Packed("g", 1), app.Open("s"), app.Plan("t")])
    eventually(lambda: len(app.waiting.openings()) == 4)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{address}/waiting")

    row = page.get_by_role("listitem").filter
    expect(row(has_text="awaits its turn: number 1 is missing")).to_contain_text("deadline in")
    expect(row(has_text="awaits sales.paid or a reply to stock.reserve")).to_contain_text("deadline in")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for menu, button, notice, effect in [
        ("7 in book", "Skip the gap", "goes on without number 1", "booked 7 2"),
        ("g in load", "Close the group", "closes it with what it has", "loaded g [1]"),
        ("s in Sale", "Fire remind", "is due now", "reminded s"),
        ("s in Sale", "Abort", "with its compensation", "released s None"),
    ]:
        act(page, menu, button, notice)
        eventually(lambda effect=effect: effect in app.done())
    page.get_by_label("Act on t in travel", exact=True).press("Enter")
    page.get_by_role("link", name="Cancel the conversation…").click()
    expect(page.locator("main")).to_contain_text("That withdraws")
    page.get_by_role("button", name="Cancel the conversation").click()
    expect(page.get_by_role("status").filter(has_text="are being stopped")).to_be_visible()
    eventually(lambda: "released t None" in app.done())
    expect(page.locator("main")).to_contain_text("Nothing is open")


def test_an_operator_sends_the_missing_message_and_keeps_the_draft_after_a_refusal(app, address, page):
    app.bus.send(app.Place("o", "ada", "tea"))
    page.goto(f"{address}/waiting")
    page.get_by_role("link", name="Send a message").click()
    page.get_by_label("Channel").select_option("items.listed")
    page.get_by_role("button", name="Choose").click()
    expect(page.get_by_role("textbox", name="Body")).to_have_value('{\n  "item": ""\n}')

    draft = {"body": '{"item": 5}', "csrf_token": page.locator("[name=csrf_token]").input_value()}
    refused = page.request.post(f"{address}/send/message?channel=items.listed", form=draft)
    assert (refused.status, "expected type" in refused.text(), "item&#34;: 5}" in refused.text()) == (
        400,
        True,
        True,
    )
    page.get_by_role("textbox", name="Body").fill('{"item": "tea"}')
    page.get_by_role("button", name="Send to items.listed").click()

    expect(page.get_by_role("heading", level=1)).to_contain_text("History of")
    eventually(lambda: app.done() == ["placed o"])


def test_a_reader_sees_what_waits_and_can_change_nothing(app, address):
    app.bus.send(app.Open("s"))
    [opening] = eventually(app.waiting.openings)
    with httpx.Client(
        base_url=address, headers={"authorization": f"Bearer {READ_ONLY}"}, trust_env=False
    ) as web:
        shown = Page(web.get("/waiting", params={"find": "s"}))
        assert ("sales.paid" in shown.text, shown.values("action", "/waiting/")) == (True, [])
        assert web.post("/waiting/force-abort", params={"target": opening.ref}).status_code == 403
    assert len(app.waiting.openings()) == 1
