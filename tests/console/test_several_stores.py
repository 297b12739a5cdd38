"""`trace`, `search`, `status` and the console over the stores of two services."""

import uuid

from playwright.sync_api import expect

from postroad.operations import Services
from tests.console.browsing import click, new_page, postroad_console
from tests.support.waiting import eventually


def test_an_order_is_followed_across_rabbitmq(rabbitmq, postgres_url, sqlite_url, new_project, browser):
    project, prefix = new_project(sqlite_url), f"x{uuid.uuid4().hex[:8]}"
    app = project.load(
        "tests.console.apps.services", PREFIX=prefix, BROKER=rabbitmq.url, DEPOT_STORE=postgres_url
    )
    stores = ["--store", sqlite_url, "--store", postgres_url]
    project.start(target="app:depot").ready()
    project.start().ready()
    first, _, lost = app.bus.send_many([app.Place("7"), app.Place("8"), app.Place("lost")])
    services = Services([sqlite_url, postgres_url])
    shop, depot = services.stores

    def steps(id):
        tree = services.trace(id).tree()
        return [(depth, each.channel.partition(".")[2], each.store, each.outcome) for depth, each in tree]

    path = [
        (0, "place", shop),
        (1, "pick", shop),
        (2, "pick", depot),
        (3, "picked", depot),
        (4, "picked", shop),
    ]
    outcomes = ["handled", "forwarded", "handled", "forwarded", "handled"]
    expected = [(*step, outcome) for step, outcome in zip(path, outcomes, strict=True)]
    eventually(lambda: steps(first) == expected and services.stores[depot].dead.page().letters)
    assert steps(services.trace(first).messages[-1].id) == expected

    assert f"in {prefix}-depot" in project.postroad("trace", first, *stores).stdout
    assert {each["store"] for each in project.json("search", "7", *stores)} == {shop, depot}
    assert {"place", "pick"} < {each["name"] for each in project.json("status", *stores)["subscriptions"]}
    absent = ["--store", f"sqlite:///{project.folder}/absent.db"]
    for command in ["trace", first], ["search", "7"], ["status", "--check", "--max-dead", 9]:
        partial = project.postroad(*command, *stores, *absent, check=False)
        assert partial.returncode == 1 and "absent.db" in partial.stdout + partial.stderr
        assert ".pick" in partial.stdout

    with postroad_console(project, *stores) as url, new_page(browser) as page:
        page.goto(url)
        expect(page.locator("#subscriptions")).to_contain_text("place")
        page.locator("#subscriptions").get_by_role("link", name="pick", exact=True).click()
        click(page, "Pause")
        page.get_by_role("searchbox").fill("lost")
        page.get_by_role("searchbox").press("Enter")
        click(page, lost, "link")
        click(page, "the shelf is empty", "link")
        page.get_by_text("Discard…").click()
        click(page, "Discard this letter")
        expect(page.locator("#trace tbody tr")).to_have_count(3)
    assert [each.verb for each in services.stores[depot].actions()] == ["discard", "pause"]
    assert services.stores[shop].actions() == []
    services.close()
