"""Acting on dead letters in a real browser, as named operators who get in each other's way."""

import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect
from servers import Proxy

from postroad.console import Console, serving
from postroad.operations import Operations, Selection
from postroad.testing import Harness
from tests.console.browsing import click, new_page
from tests.support.waiting import eventually

TOKENS = {"ann": "the-token-of-ann-0", "bob": "the-token-of-bob-0"}


@pytest.fixture
def jobs(project):
    app = project.load("tests.console.apps.letters")
    with (
        Harness(app.bus, store=project.url, raise_errors=False) as harness,
        closing(Console(app.bus, token=TOKENS)) as console,
        serving(console) as url,
    ):
        app.base, app.drain, app.api = url.partition("/?")[0], harness.drain, Operations(app.bus.store)
        app.fail = lambda *errors: (
            app.bus.send_many(app.Run(f"j-{n}", e) for n, e in enumerate(errors)),
            app.drain(),
        )
        app.dead = lambda: [each.id for each in app.api.dead.each()]
        yield app


@pytest.fixture
def page(jobs, browser):
    with new_page(browser, statuses=(400, 401, 403, 409)) as page:
        page.goto(f"{jobs.base}/?token={TOKENS['ann']}")
        yield page


def test_a_list_of_one_letter_discards_one_and_it_can_be_found_and_restored(jobs, page):
    jobs.fail(*"a" * 16)
    page.goto(f"{jobs.base}/dead/letters?ref={jobs.api.dead.show('j-3').ref}")
    click(page, "Discard…", "link")
    expect(page.get_by_role("heading", level=1)).to_have_text("Discard 1 letter?")
    click(page, "Discard 1 letter")
    assert len(jobs.dead()) == 15 and "j-3" not in jobs.dead()
    page.goto(f"{jobs.base}/search?q=j-3")
    expect(page.locator(".outcome")).to_have_text(re.compile(r"discarded\s+in run\s+by ann, .+Restore", re.S))
    expect(page.locator(".tag.good")).to_have_count(0)
    click(page, "Restore")
    assert len(jobs.dead()) == 16


def test_causes_are_apart_and_activity_says_who_did_what_with_links(jobs, page):
    jobs.fail("a", "a", "a", "a", "b", "HTTP 503", "HTTP 402")
    page.goto(f"{jobs.base}/dead")
    expect(page.locator(".groups > li")).to_have_count(4)
    click(page, "Discard…", "link")
    expect(page.locator(".groups > li")).to_have_text(re.compile(r"4\s*KeyError: 'a'"))
    click(page, "Discard 4 letters")
    page.goto(f"{jobs.base}/dead/letter?ref=j-5")
    page.get_by_text("Discard…").click()
    click(page, "Discard this letter")
    assert jobs.dead() == ["j-4", "j-6"]
    click(page, "Activity", "link")
    rows = page.locator("tbody tr")
    expect(rows.nth(0)).to_have_text(re.compile(r"ann\s+discard\s+run\s+j-5\s*$"), use_inner_text=True)
    expect(rows.nth(1)).to_contain_text("j-0, j-1, j-2 (all 4 messages) one cause", use_inner_text=True)
    assert page.get_by_role("link", name="j-5").get_attribute("href").startswith("/trace?id=j-5")
    click(page, "(all 4 messages)", "link")
    page.get_by_text("Restore…").click()
    click(page, "Restore 4 letters")
    assert len(jobs.dead()) == 6


def test_a_confirmation_is_asked_again_if_a_colleague_has_changed_a_letter(jobs, page):
    jobs.fail("a", "a")
    page.goto(f"{jobs.base}/dead/confirm?action=discard")
    jobs.api.mending.edit("j-0", b'{"id": "j-0"}')
    click(page, "Discard 2 letters")
    expect(page.get_by_role("alert")).to_contain_text("have changed since you saw them")
    assert len(jobs.dead()) == 2


def test_an_import_is_previewed_and_a_broken_line_stops_all_of_it(jobs, page):
    def upload(text):
        page.goto(f"{jobs.base}/dead")
        page.get_by_text("Import…").click()
        page.set_input_files(
            "[name=file]", {"name": "a.jsonl", "mimeType": "text/plain", "buffer": text.encode()}
        )
        click(page, "Preview")

    def errors():
        return {json.loads(jobs.api.dead.show(id).content.body.text)["error"] for id in jobs.dead()}

    jobs.fail(*"a" * 5)
    page.goto(f"{jobs.base}/dead")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    lines = download.value.path().read_text()
    upload(lines.replace('"a"', '"b"') + "{broken")
    expect(page.get_by_text("line 6")).to_be_visible()
    expect(page.get_by_role("button", name="Import")).to_have_count(0)
    upload(lines.replace('"a"', '"c"'))
    jobs.api.mending.discard(Selection(ids=("j-4",)))
    click(page, "Import 5 letters")
    expect(page.get_by_role("alert")).to_contain_text("changed since the preview")
    assert errors() == {"a"} and len(jobs.dead()) == 4
    click(page, "Import 5 letters")
    assert errors() == {"c"}


@pytest.mark.parametrize("how", ["expired", "signed in again"])
def test_a_draft_outlasts_its_session(jobs, page, how):
    jobs.fail("a")
    page.goto(f"{jobs.base}/dead/letter?ref=j-0")
    page.get_by_label("Body").fill(draft := '{"id": "j-0", "error": ""}')
    page.context.clear_cookies()
    if how == "signed in again":
        page.request.get(f"{jobs.base}/?token={TOKENS['ann']}")
    click(page, "Save and retry")
    if how == "expired":
        page.get_by_label("Token").fill(TOKENS["ann"])
    click(page, *(["Sign in"] if how == "expired" else ["Back to the page", "link"]))
    expect(page.get_by_label("Body")).to_have_value(draft)
    assert jobs.dead() == ["j-0"]
    click(page, "Save and retry")
    assert jobs.dead() == []


def test_signing_out_ends_the_session_and_signing_in_leads_back(jobs, page):
    page.goto(subscription := f"{jobs.base}/subscription?name=jobs/run")
    old_cookies, other_tab = page.context.cookies(), page.context.new_page()
    other_tab.goto(jobs.base)
    click(other_tab, "Sign out")
    page.context.add_cookies(old_cookies)
    assert page.request.get(jobs.base).status == 401
    click(page, "Pause")
    page.get_by_label("Token").fill(TOKENS["bob"])
    click(page, "Sign in")
    expect(page).to_have_url(subscription)
    expect(page.get_by_text("that was not done")).to_be_visible()
    click(page, "Pause")
    assert [(each.operator, each.verb) for each in jobs.api.actions()] == [("bob", "pause")]


def test_the_second_of_two_editors_sees_the_newer_version_and_keeps_the_draft(jobs, page):
    jobs.fail("a")
    page.goto(f"{jobs.base}/dead/letter?ref={jobs.api.dead.show('j-0').ref}")
    page.get_by_label("Body").fill(draft := '{"id": "j-0", "error": "mine"}')
    Operations(jobs.bus.store, "bob").mending.edit("j-0", b'{"id": "j-0", "error": "theirs"}')
    click(page, "Save only")
    expect(page.get_by_role("alert")).to_contain_text("bob has changed this letter")
    expect(page.locator("#body pre").first).to_contain_text("theirs")
    expect(page.get_by_label("Body")).to_have_value(draft)
    Operations(jobs.bus.store, "bob").mending.discard(Selection())
    click(page, "Save only")
    expect(page.locator("main")).to_contain_text(re.compile(r"discarded\s+in run\s+by bob.+mine", re.S))


def test_a_paced_retry_starts_once_and_tells_the_truth(jobs, page):
    jobs.fail("a")
    page.add_init_script("Object.defineProperty(document, 'hidden', { value: true })")  # No refresh.
    page.goto(f"{jobs.base}/dead/confirm?action=retry")
    notices = page.evaluate("""() => {
        const form = document.querySelector("main form");
        const body = new URLSearchParams(new FormData(form));
        const send = () => fetch(form.action, { method: "POST", body });
        return Promise.all([send(), send()].map(async (each) => (await each).status));
    }""")
    click(page, "Start")
    assert notices == [200, 200] and [each.verb for each in jobs.api.actions()] == ["retry"]
    expect(page.get_by_role("button", name="Stop")).to_have_count(1)
    jobs.drain()
    eventually(lambda: "failed again" in page.request.get(f"{jobs.base}/dead").text())
    click(page, "Stop")
    expect(page.get_by_role("status").last).to_contain_text("had already ended")
    expect(page.locator("#groups .tag").first).to_have_text("ended: 1 failed again")
    expect(page.locator(".tag.good")).to_have_count(0)


def test_the_tap_comes_back_after_an_outage_of_the_store(postgres, postgres_url, new_project, browser):
    app = new_project(postgres_url).load("tests.console.apps.letters")
    app.bus.register()
    with (
        Proxy(postgres) as proxy,
        closing(Console(proxy.url_for(postgres_url))) as console,
        serving(console) as url,
        new_page(browser, statuses=(503,)) as page,
    ):
        page.goto(url.replace("/?", "/tap?channel=letters.run&"))
        live, seen = page.locator("#live"), page.locator("[data-stream] li")
        proxy.cut(new=True)
        expect(live).to_have_text("Reconnecting")
        proxy.restore()
        expect(live).to_have_text("Live")
        app.bus.send(app.Run("after"))
        expect(seen).to_contain_text("after")
