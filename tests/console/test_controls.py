"""A subscription's page in a real browser: its limits and its detour."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from postroad.console import serving
from postroad.operations import Operations
from tests.console.browsing import new_page
from tests.console.helpers import TOKEN, placed
from tests.support.shop import CARD


@pytest.fixture
def ops(project):
    with closing(Operations(project.url)) as operations:
        yield operations


@pytest.fixture
def visit(browser, console):
    with serving(console) as url, new_page(browser) as page:
        base = url.partition("/?")[0]
        page.goto(f"{base}/?token={TOKEN}")

        def visit(path):
            page.goto(base + path)
            return page

        yield visit


def test_one_set_stores_both_limits_and_the_card_refreshes_around_what_is_typed(visit, ops):
    page = visit("/subscription?name=shop/place")
    concurrency, rate = page.get_by_label("Concurrency"), page.get_by_label("Messages a second").last
    in_force = page.locator("#limits-in-force")
    concurrency.fill("3")
    rate.fill("2.5")
    ops.control.set_rate("place", 9)
    expect(in_force).to_contain_text("9 a second")
    expect(rate).to_be_focused()

    page.get_by_role("button", name="Set", exact=True).click()
    expect(in_force).to_contain_text("3 at once (set by an operator), 2.5 a second")
    [own] = [each for each in ops.status().subscriptions if each.name == "place"]
    assert (own.concurrency, own.rate) == (3, 2.5)

    ops.control.set_concurrency("place", 5)
    expect(concurrency).to_have_value("5")
    concurrency.fill("1")
    rate.fill("")
    rate.press("Enter")
    expect(in_force).to_contain_text("1 at once (set by an operator), no rate limit")


def test_a_detour_offers_only_what_fits_and_ends_with_nothing_stranded(visit, shop, ops, project):
    expect(visit("/subscription?name=shop/ship").locator("#detour")).to_contain_text("no filter fits")
    page = visit("/subscription?name=shop/place")
    expect(page.locator("#detour option")).to_have_text(["choose a filter", "shop/vet"])
    page.get_by_label("Through").select_option("shop/vet")
    page.get_by_role("button", name="Start detour").click()
    expect(page.locator("#detour")).to_contain_text("pass through vet")

    ops.control.pause("vet")
    shop.bus.send_many([shop.Place("o-1", "ada"), shop.Place("o-2", "ada")])
    shop.drain()
    expect(page.locator("#detour")).to_contain_text("2 unfinished messages")
    expect(visit("/").locator("main")).to_contain_text("the detour of place holds its messages up")

    visit("/subscription?name=shop/place").get_by_role("button", name="End detour").click()
    expect(page.locator("main")).to_contain_text("2 messages came back unfiltered")
    shop.drain()
    assert placed(project) == [f"o-1 tea {CARD}", f"o-2 tea {CARD}"]

    ops.control.add_detour("place", "vet")
    expect(page.get_by_role("button", name="End detour")).to_be_visible()
