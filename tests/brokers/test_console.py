"""What the console shows of real brokers, in a real browser."""

from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from postroad import Envelope
from postroad.console import Console, serving
from tests.support.browser import TIMEOUT_MS
from tests.support.waiting import eventually


@pytest.fixture
def open_console(browser):
    """Opens the Overview of a site's store."""
    with ExitStack() as stack:

        def open_console(site):
            url = stack.enter_context(serving(stack.enter_context(closing(Console(site.project.url)))))
            context = stack.enter_context(browser.new_context())
            context.set_default_timeout(TIMEOUT_MS)
            page = context.new_page()
            page.goto(url)
            return page

        yield open_console


def test_an_undeliverable_letter_is_explained_and_discarding_it_frees_its_key(
    broker, new_site, ns, open_console
):
    bank = new_site("bank", broker.url).load("payments", "bank").start().connected()
    shop = new_site("shop", broker.url).load("payments")
    large = {"body": bytes(2**21), "content_type": None, "key": "a0"}
    shop.bus.send(Envelope(id="large", channel=f"{ns}.pay", type="x", source="s", **large))
    shop.pay([0, 1], keys=2)
    shop.start()
    assert bank.await_effects(1) == [("a1", "1")]
    eventually(lambda: ("dead", "undeliverable", 0) in shop.unfinished())

    page = open_console(shop)
    main = page.locator("main")
    expect(main).to_contain_text("undeliverable")
    expect(main).not_to_contain_text("All is well")
    page.goto(page.url.partition("?")[0] + "dead/letters")
    page.get_by_role("link", name="large").click()
    expect(main).to_contain_text("The broker refused it.")

    menu = page.locator("details.menu", has=page.locator("summary", has_text="Discard"))
    menu.locator("summary").click()
    menu.get_by_role("button").click()
    assert bank.await_effects(2) == [("a1", "1"), ("a0", "0")]
    eventually(lambda: shop.unfinished() == [])


def test_a_brokers_outage_shows_and_clears_without_a_reload(broker, new_site, open_console):
    bank = new_site("bank", broker.proxied).load("payments", "bank").start().connected()
    overview, workers = open_console(bank).locator("main"), open_console(bank)
    workers.get_by_role("link", name="Workers").first.click()
    intake = workers.locator(".standing", has_text="intake").locator(".tag")
    expect(intake).to_have_text("up")
    expect(overview).to_contain_text("All is well")

    broker.proxy.cut(new=True)
    expect(intake).to_have_text("down")
    expect(overview).to_contain_text("Needs attention")
    expect(overview).to_contain_text("intake")
    assert "guest:guest" not in workers.content()

    broker.proxy.restore()
    expect(intake).to_have_text("up")
    expect(overview).to_contain_text("All is well")
