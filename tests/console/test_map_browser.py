"""The flow map and its rates in a real browser."""

import threading
import time
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from postroad.console import Console, serving
from postroad.operations import Operations
from postroad.testing import Harness
from tests.console.helpers import SHOP
from tests.console.test_browser import new_page
from tests.support.waiting import eventually

QUOTES, CROWD, DEMO = "tests.console.apps.quotes", "tests.console.apps.crowd", "postroad.demo.retail.app"

# The smallest text in pixels, and the lowest contrast between a text and its box, as WCAG defines it.
LEGIBILITY = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (element) => {
    canvas.fillStyle = getComputedStyle(element).fill;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const texts = [...document.querySelectorAll(".map :is(text, tspan)")]
    .filter((each) => each.getBoundingClientRect().width);
  const size = (text) => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a;
  const contrast = (text) => {
    const ratio = luminance(text) / luminance(text.closest(".node").querySelector("rect"));
    return Math.max(ratio, 1 / ratio);
  };
  return [texts.length, Math.min(...texts.map(size)), Math.min(...texts.map(contrast))];
}"""


@contextmanager
def overview(project, browser, width=1280):
    with closing(Console(project.url)) as console, serving(console) as url, new_page(browser) as page:
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(url)
        yield page


def declare(project, source, *messages):
    app = project.load(source)
    with Harness(app.bus, store=project.url, raise_errors=False) as harness:
        app.bus.send_many(message(app) for message in messages)
        harness.drain()


def card(page, name):
    return page.locator(f".node[data-name='{name}']")


def view(page):
    """The map's width, and how far it is panned."""
    return page.evaluate("""() => {
      const { scrollLeft, scrollTop, firstElementChild: map } = document.querySelector(".map-frame");
      return [map.getBoundingClientRect().width, scrollLeft, scrollTop].map(Math.round);
    }""")


def await_refresh(page):
    page.evaluate("document.querySelector('.map').classList.add('old')")
    expect(page.locator(".map.old")).to_have_count(0)


def freeze(page):
    page.locator("#live").click()


def scroll_to_map(page):
    page.evaluate("document.getElementById('map').scrollIntoView()")
    return page.evaluate("scrollY")


@pytest.mark.parametrize(("source", "cards"), [(SHOP, 4), (DEMO, 33), (CROWD, 300)])
def test_the_text_is_legible_at_any_width_zoom_and_theme(project, browser, source, cards):
    if source == DEMO:
        assert project.start(target=f"{DEMO}:bus").ready().stop() == 0
    elif source == SHOP:
        declare(project, SHOP, lambda shop: shop.Place("o-1", "ada", "gold"))
    else:
        declare(project, source)
    with overview(project, browser) as page:
        freeze(page)
        expect(page.locator(".node:not(.pill)")).to_have_count(cards)
        for width, theme in (1280, "light"), (390, "dark"):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=theme)
            page.locator(".map-frame").focus()
            for key in "0", "Tab", "Enter", "-", "-", "-", "Escape":
                page.keyboard.press(key)
                count, pixels, contrast = page.evaluate(LEGIBILITY)
                assert count >= cards
                assert pixels >= 11
                assert contrast >= 4.5
            assert page.locator("#map").bounding_box()["width"] < width


def test_a_card_highlights_its_flow_and_leads_to_its_subscription(project, browser):
    declare(project, QUOTES, lambda app: app.Take("ada"))

    def faded():
        return page.locator(".node.faded").evaluate_all("all => all.map(each => each.dataset.name).sort()")

    with overview(project, browser) as page:
        expect(page.locator(".line.reply")).to_have_count(2)
        card(page, "notify").click()
        await_refresh(page)
        assert faded() == ["count", "file"]
        expect(page.locator(".line.faded")).to_have_attribute("data-to", "shop/file")
        expect(card(page, "notify")).to_be_focused()
        page.keyboard.press("Escape")
        assert faded() == []

        card(page, "file").press("Enter")
        assert faded() == ["count", "customers.ada", "notify"]
        link = page.get_by_role("link", name="Open the subscription")
        link.focus()
        await_refresh(page)
        expect(link).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("file")

        page.go_back()
        card(page, "take").dblclick()
        expect(page.locator("h1")).to_contain_text("take")


def test_mouse_keys_and_buttons_pan_and_zoom_and_a_refresh_keeps_the_view(project, browser):
    declare(project, CROWD)
    with overview(project, browser) as page:
        top = scroll_to_map(page)
        width, left, _ = view(page)
        page.mouse.move(600, 400)
        page.mouse.down()
        page.mouse.move(560, 300, steps=3)
        page.mouse.up()
        assert view(page) == [width, left + 40, 100]
        expect(page.locator(".node.faded")).to_have_count(0)

        page.get_by_role("button", name="Pan down").click()
        lower = view(page)[2]
        page.locator(".map-frame").press("ArrowUp")
        assert lower > view(page)[2] == 100
        await_refresh(page)
        page.keyboard.press("+")
        assert view(page)[0] == pytest.approx(1.25 * width, abs=1)
        page.get_by_role("button", name="Zoom out").click()
        assert view(page)[0] == width

        page.mouse.move(600, 400)
        page.keyboard.down("Control")
        page.mouse.wheel(0, -100)
        page.keyboard.up("Control")
        expect(page.locator(".map")).not_to_have_css("width", f"{width}px")
        before = view(page)
        await_refresh(page)
        assert (view(page), page.evaluate("scrollY")) == (before, top)
        expect(page.get_by_role("button", name="Zoom out")).to_be_focused()

        page.mouse.wheel(0, 120)
        expect(page.locator("html")).to_have_js_property("scrollTop", top + 120)
        assert view(page) == before


def test_two_fingers_pan_and_zoom_and_one_scrolls_the_page(project, browser):
    declare(project, CROWD)
    with overview(project, browser, width=390) as page:
        freeze(page)
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})

        def touch(*steps):
            for type, fingers in zip(
                ["Start", *["Move"] * (len(steps) - 1), "End"], [*steps, []], strict=True
            ):
                points = [{"x": x, "y": y, "id": id} for id, (x, y) in enumerate(fingers)]
                session.send("Input.dispatchTouchEvent", {"type": f"touch{type}", "touchPoints": points})

        top = scroll_to_map(page)
        expect(page.locator(".node").first).to_be_in_viewport(ratio=1)
        width = view(page)[0]
        touch([(150, 500), (250, 500)], [(150, 400), (250, 400)])
        assert view(page)[2] == pytest.approx(100, abs=3)
        touch([(150, 400), (250, 400)], [(100, 400), (300, 400)])
        before = view(page)
        assert before[0] == pytest.approx(2 * width, rel=0.01)

        touch(*([(200, y)] for y in range(500, 300, -40)))
        expect(page.locator("html")).not_to_have_js_property("scrollTop", top)
        assert view(page) == before


@contextmanager
def steady_traffic(app):
    done = threading.Event()

    def send():
        while not done.wait(0.05):
            app.bus.send(app.Opened())

    (sender := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        done.set()
        sender.join()


@pytest.mark.parametrize("stop", ["pause", "kill"])
def test_the_rate_falls_to_zero_within_seconds_of_the_last_message(project, browser, stop):
    app = project.load(QUOTES)
    service = project.start().ready()
    ops = Operations(app.bus.store)
    with steady_traffic(app), overview(project, browser) as page:
        rate = page.locator(".tile", has_text="Handled a second").locator("strong")
        expect(rate).not_to_have_text("0")
        if stop == "pause":
            ops.control.pause("count")
        else:
            service.kill()
        first_seen = {}

        # The bound is on the age of the data, not on how soon a loaded machine shows it.
        def seconds_idle():
            handled = sum(each.handled for each in ops.overview.totals())
            return time.time() - first_seen.setdefault(handled, time.time())

        eventually(lambda: seconds_idle() > 7)
        page.reload()
        assert rate.inner_text() == "0"
        expect(card(page, "count")).to_contain_text("paused" if stop == "pause" else "0/s")
