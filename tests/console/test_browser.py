"""The console in a real browser. The first test also runs real `postroad` processes."""

from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from postroad.console.serving import address_of, on_thread
from postroad.supervisor.sockets import listen
from tests.console.browsing import new_page, postroad_console
from tests.console.helpers import SHOP, placed
from tests.support.shop import CARD


def test_an_operator_finds_a_failed_order_fixes_it_and_sees_its_followers_drain(project, browser):
    shop = project.load(SHOP)
    shop.bus.send_many([shop.Place("o-1", "ada", "gold"), shop.Place("o-2", "ada"), shop.Place("o-3", "ada")])
    with postroad_console(project) as url, new_page(browser) as page:
        assert url.startswith("http://127.0.0.1:")
        page.goto(url)
        assert "token" not in page.url
        expect(page.get_by_text("Nothing is running the bus shop")).to_be_visible()
        service = project.start()
        expect(page.locator(".map .node.bad")).to_contain_text("1 dead")
        page.get_by_role("link", name="LookupError at app.py").click()
        expect(page.locator(".cause")).to_contain_text("holds up 2 messages")
        expect(page.locator("pre", has_text="Traceback")).to_contain_text("in place")
        assert CARD not in page.content()

        assert service.stop() == 0  # Later changes on the page must then come from its refresh.
        body = page.get_by_label("Body")
        body.fill(body.input_value().replace("gold", "brass"))
        page.get_by_role("button", name="Save and retry").click()
        expect(page.locator(".note.good")).to_contain_text("Saved the edit and retried it")
        expect(page.locator(".standing")).to_have_count(3)
        page.get_by_role("link", name="o-3").focus()
        project.start()
        expect(page.locator(".standing")).to_have_count(0)
        expect(page.get_by_role("link", name="o-3")).to_be_focused()
    assert placed(project) == [f"o-1 brass {CARD}", f"o-2 tea {CARD}", f"o-3 tea {CARD}"]


def test_it_works_by_keyboard_under_a_prefix(shop, console, browser):
    host = Starlette(routes=[Mount("/ops/bus", console)])
    with listen("127.0.0.1", 0) as listener, on_thread(host, listener), new_page(browser) as page:
        base = f"{address_of(listener)}/ops/bus"
        page.goto(console.sign_in_url(base))
        links = page.locator("[href^='/'], form").evaluate_all(
            "all => all.map(each => each.getAttribute('href') ?? each.getAttribute('action'))"
        )
        assert all(link.startswith("/ops/bus/") for link in links)
        page.get_by_role("button", name="light and dark").press("Enter")
        for _ in range(2):  # The first press highlights its flow.
            page.locator(".map a", has_text="orders.placed").press("Enter")
        page.get_by_role("button", name="Pause").press("Enter")
        expect(page.get_by_role("button", name="Resume")).to_be_visible()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        page.wait_for_load_state()
        page.keyboard.press("/")
        page.keyboard.type("o-1\n")
        expect(page).to_have_url(f"{base}/search?q=o-1")
        page.wait_for_load_state()
        page.keyboard.press("6")
        expect(page.get_by_role("cell", name="pause")).to_be_visible()
