import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from postroad import Bus
from postroad.console import Console, serving
from postroad.operations import Operations, Subject
from tests.console.helpers import TOKEN, Page, placed
from tests.support.shop import CARD
from tests.support.waiting import eventually


def fail(shop, *numbers):
    shop.bus.send_many(shop.Place(f"o-{number}", f"c-{number}", "gold") for number in numbers)
    shop.drain()


def test_pages_say_what_is_stuck_and_why(shop, web, store_url):
    assert "No dead letters" in Page(web.get("/dead")).text
    assert "No message is parked" in Page(web.get("/waiting")).text
    fail(shop, 1, 2)
    shop.bus.send_many([shop.Place("o-3", "c-1"), shop.Place("o-4", "c-4", "new"), shop.Packed("c-5", 2)])
    shop.drain()
    overview = Page(web.get("/")).text
    assert re.search(r"2 failed LookupError at app.py:\d+ in place \(text hidden\)", overview)
    assert "place · holds up 1" in overview
    waiting = Page(web.get("/waiting")).text
    assert "1 orders.place awaits items.listed new" in waiting
    assert "has 1 of 3, lacks 1, 3" in waiting
    assert "held place" in Page(web.get("/search", params={"q": " c-1 "})).text
    assert "orders.place died in place" in Page(web.get("/trace?id=o-1")).text
    assert "Traceback" in Page(web.get("/dead/letter?ref=o-1")).text


def test_pages_show_an_erased_message_as_erased(shop, web):
    fail(shop, 1)
    Operations(shop.bus.store).erasure.erase(Subject(key="c-1"))
    trace = Page(web.get("/trace?id=o-1")).text
    assert "orders.place erased in place" in trace
    assert "Its body and headers were erased" in trace
    assert "erased in place content erased" in Page(web.get("/search?q=c-1")).text
    assert "erase key=c-1: 1 message" in Page(web.get("/activity")).text
    assert web.get("/dead/letter?ref=o-1").status_code == 404


def test_a_bulk_action_spares_letters_that_died_after_the_operator_looked(shop, web, project):
    fail(shop, 1, 2)
    [confirm] = Page(web.get("/dead")).values("href", "action=discard")
    fail(shop, 3)
    project.query("update postroad_delivery set died_at = died_at + 600 where key = 'c-3'")
    [discard] = Page(web.get(confirm)).values("action", "/dead/discard")
    assert "Discarded 2 letters" in Page(web.post(discard)).text
    assert [each.id for each in Operations(shop.bus.store).dead.each()] == ["o-3"]
    assert "console@127.0.0.1 discard" in Page(web.get("/activity")).text


def test_two_operators_who_retry_one_letter_cause_one_effect(shop, web, project):
    fail(shop, 1)
    shop.sold_out.clear()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: web.post("/dead/retry?ref=o-1").status_code, range(4)))
    shop.drain()
    assert set(answers) <= {200, 404, 409}
    assert placed(project) == [f"o-1 gold {CARD}"]
    assert "o-1 is not a dead letter" in Page(web.post("/dead/retry?ref=o-1"), 404).text


def test_a_refused_edit_and_a_dry_run_keep_the_draft_and_change_nothing(shop, web):
    fail(shop, 1)
    draft = {"number": "o-1", "customer": "c-1", "item": 7, "card": "x"}
    page = Page(web.post("/dead/edit?ref=o-1", data={"body": json.dumps(draft)}), 400)
    assert "the edit is refused" in page.text
    assert '"item": 7' in page.text
    assert "you have changed the body" in Page(web.post("/dead/retry?ref=o-1", data={"body": "{}"}), 400).text
    assert "outside calls, such as HTTP and email, are real" in page.text
    page = Page(web.post("/dead/dry-run?ref=o-1", data={"body": json.dumps(draft | {"item": "tin"})}))
    assert "It would be handled, and send 1 message. orders.placed" in page.text
    assert page.text.count('"item": "tin"') == 2
    assert "gold" in Operations(shop.bus.store).dead.show("o-1").content.body.text


def test_a_paced_retry_stops_itself_and_can_be_stopped(shop, web):
    fail(shop, *range(8))
    [start] = Page(web.get("/dead/confirm")).values("action", "/dead/paced")
    assert "rate above 0" in Page(web.post(start, data={"rate": "0"}), 400).text
    web.post(start, data={"rate": "100"})
    eventually(lambda: shop.drain() or "stopped: failing again" in Page(web.get("/dead")).text)
    assert "3 retried · 0 handled · 3 failed" in Page(web.get("/dead")).text
    start = "/dead/paced?reason=failed"
    assert web.post(start, data={"rate": "0.01"}).is_success
    assert "being retried already" in Page(web.post(start, data={"rate": "1"}), 400).text
    [stop] = Page(web.get("/dead")).values("action", "/dead/paced/stop")
    web.post(stop)
    eventually(lambda: not Page(web.get("/dead")).values("action", "/dead/paced/stop"))


def test_an_export_comes_back_as_an_edit(shop, web):
    fail(shop, 1, 2)
    first, second = web.post("/dead/export").text.splitlines()
    lines = "\n".join([first.replace('"gold"', '"tin"'), second, "not JSON"])
    report = Page(web.post("/dead/import", files={"file": ("letters.jsonl", lines)})).text
    assert "To edit 1 Unchanged 1" in report
    assert "line 3" in report


def test_the_controls_reach_the_store(shop, web, project):
    def act(verb, **data):
        return Page(web.post(f"/subscription/{verb}?name=shop/place", data=data)).text

    assert "Resume" in act("pause")
    act("limit", concurrency="3", rate="2.5")
    own = next(each for each in Operations(shop.bus.store).status().subscriptions if each.name == "place")
    assert (own.paused, own.concurrency, own.rate) == (True, 3, 2.5)
    act("limit", rate="")
    act("resume")
    assert "pass through vet" in act("detour", via="shop/vet")
    shop.bus.send_many([shop.Place("o-1", "ada", "fake"), shop.Place("o-2", "ada")])
    shop.drain()
    assert placed(project) == [f"o-2 tea {CARD}"]
    assert "Start detour" in act("detour/end")


def test_the_tap_streams_masked_text(shop, web):
    with web.stream("GET", "/tap/events?channel=orders.*") as response:
        shop.bus.send(shop.Place("o-1", "<b>ada"))
        line = next(line for line in response.iter_lines() if line.startswith("data:"))
    assert "&lt;b&gt;ada" in line
    assert CARD not in line


def test_a_store_that_is_not_there_is_named_and_not_made(tmp_path):
    with serving(Console(f"sqlite:///{tmp_path}/absent.db", token=TOKEN)) as url:
        response = httpx.get(url, follow_redirects=True, trust_env=False, timeout=60)
    assert "there is no store at" in Page(response, 503).text
    assert not list(tmp_path.iterdir())


def test_stale_forms_change_nothing(shop, web):
    api = Operations(shop.bus.store)
    shop.bus.send(shop.Place("o-1", "ada", "new"))
    shop.drain()
    api.control.add_detour("place", "vet")
    [cancel] = Page(web.get("/waiting")).values("action", "/waiting/cancel?")
    api.stuck.give_up("o-1")
    assert "has become a dead letter" in web.post(cancel).text
    assert "another detour" in web.post("/subscription/detour/end?name=shop/place&via=other").text
    assert len(api.dead.page().letters) == len(api.control.detours()) == 1


def test_two_stores_of_one_service_are_added_up_and_told_apart(shop, tmp_path):
    fail(shop, 1, 2)
    other_url = f"sqlite:///{tmp_path}/other.db"
    with closing(Bus("shop", other_url)) as other:
        other.handler(shop.place)
        other.application().start()
    web = httpx.Client(follow_redirects=True, trust_env=False, timeout=60)
    with closing(Console([shop.bus, other_url])) as console, serving(console) as url, web:
        assert "2 dead" in Page(web.get(url)).text
        assert "other.db" in Page(web.get(url.replace("/?", "/dead?"))).text.partition("By cause")[0]
