"""Every page at 390 px, in both themes: nothing is off the screen or hidden, and all text can be read."""

import msgspec
import pytest

from postroad.console import serving
from postroad.operations import Operations, Selection
from tests.console.browsing import click, new_page

FAULTS = """() => {
    const faults = [], width = document.documentElement.clientWidth;
    const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
    const luminance = (colors) => {
        for (const color of ["white", ...colors]) {
            canvas.fillStyle = color;
            canvas.fillRect(0, 0, 1, 1);
        }
        const linear = (byte) => (byte <= 10 ? byte / 3294.6 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
        const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map(linear);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    for (const menu of document.querySelectorAll("details")) menu.open = true;
    if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");
    for (const element of document.querySelectorAll("body *")) {
        const box = element.getBoundingClientRect(), text = element.textContent.trim().slice(0, 30);
        if (!box.width || element.closest("svg, #map, .skip, .visually-hidden")) continue;
        if (box.left < 0 || box.right > width + 0.5) faults.push(`off the screen: ${text}`);
        if (![...element.childNodes].some((node) => node.nodeType === 3 && node.textContent.trim())) continue;
        const behind = [];
        for (let each = element; each; each = each.parentElement)
            behind.unshift(getComputedStyle(each).backgroundColor);
        const ratio = luminance(behind) / luminance([...behind, getComputedStyle(element).color]);
        if (Math.max(ratio, 1 / ratio) < 4.5) faults.push(`a contrast of ${ratio}: ${text}`);
    }
    return faults;
}"""
PAGES = [
    "/",
    "/dead",
    "/dead/letters",
    "/dead/letter?ref=o-1",
    "/dead/confirm?action=retry",
    "/waiting",
    "/waiting/messages",
    "/waiting/conversation?id=o-3",
    "/send",
    "/search?q=c-1",
    "/search?q=c-9",
    "/trace?id=o-1",
    "/subscription?name=shop/place",
    "/workers",
    "/activity",
    "/activity/action?number=1",
    "/tap",
]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_page_is_usable(shop, console, browser, theme):
    orders = [("o-1", "c-1", "gold"), ("o-2", "c-1"), ("o-3", "c-3", "new"), ("o-9", "c-9", "silver")]
    shop.bus.send_many([*(shop.Place(*each) for each in orders), shop.Packed("c-1", 2)])
    shop.drain()
    Operations(shop.bus.store, "ann").mending.discard(Selection(key="c-9"))
    options = {"viewport": {"width": 390, "height": 800}, "color_scheme": theme}
    with serving(console) as url, new_page(browser, **options) as page:
        page.goto(url)
        faults = {}
        for path in PAGES:
            page.goto(url.partition("/?")[0] + path)
            faults[path] = page.evaluate(FAULTS)
    assert {path: each for path, each in faults.items() if each} == {}


def answers_to_forms(page, url, api):
    """Leads to each page that has no address of its own, and yields its title."""
    root = url.partition("/?")[0]
    page.goto(root)
    yield "Sign in"
    page.goto(url)
    page.goto(f"{root}/dead/letter?ref=missing")
    yield "Not found"

    [letter] = api.transfer.export(Selection())
    edited = msgspec.json.encode(letter).replace(b'"gold"', b'"tin"')
    for lines in edited, b"not JSON":
        page.goto(f"{root}/dead")
        page.get_by_text("Import…").click()
        page.set_input_files("[type=file]", {"name": "a.jsonl", "mimeType": "text/plain", "buffer": lines})
        click(page, "Preview")
        yield "Import"

    page.goto(f"{root}/dead/letter?ref=o-1")
    page.get_by_text("Reveal…").click()
    click(page, "Reveal and record")
    yield "Revealed"

    page.goto(f"{root}/dead/letter?ref=o-1")
    api.mending.discard(Selection())
    click(page, "Save only")
    yield "Not done"


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_answer_to_a_form_is_usable(shop, console, browser, theme):
    shop.bus.send(shop.Place("o-1", "c-1", "gold"))
    shop.drain()
    options = {"viewport": {"width": 390, "height": 800}, "color_scheme": theme}
    with serving(console) as url, new_page(browser, (401, 404, 409), **options) as page:
        for title in answers_to_forms(page, url, Operations(shop.bus.store, "ann")):
            assert title in page.title()
            assert page.evaluate(FAULTS) == [], title
