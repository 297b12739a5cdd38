from contextlib import closing

import httpx
from prometheus_client.parser import text_string_to_metric_families

from postroad.console import Console, serving
from postroad.testing import Harness

SHOP = "tests.support.shop_app"


def scrape(source):
    with closing(Console(source)) as console, serving(console) as url:
        headers = {"authorization": f"Bearer {console.read_only_token}"}
        response = httpx.get(f"{url.partition('?')[0]}metrics", headers=headers, trust_env=False, timeout=60)
    families = text_string_to_metric_families(response.raise_for_status().text)
    return {
        (
            each.name.removeprefix("postroad_"),
            *(each.labels[name] for name in sorted(each.labels)),
        ): each.value
        for family in families
        for each in family.samples
    }


def test_backlog_age_outcomes_and_durations(project):
    shop = project.load(SHOP)
    with Harness(shop.bus, store=project.url, raise_errors=False) as harness:
        shop.bus.send_many([shop.Place("1", "ada", "gold"), shop.Place("2", "ada"), shop.Place("3", "bob")])
        harness.drain()
        shop.bus.send(shop.Place("4", "cy"))
        samples = scrape(shop.bus)
    assert [samples["messages", "shop", state, "place"] for state in ("ready", "held", "dead")] == [1, 1, 1]
    assert [samples["outcomes_total", "shop", outcome, "place"] for outcome in ("handled", "dead")] == [1, 1]
    assert samples["handler_seconds_count", "shop", "place"] == 1
    assert samples["handler_seconds_sum", "shop", "place"] > 0
    assert samples["oldest_message_age_seconds", "shop", "ship"] == 0
    assert (samples["workers", "shop"], samples["outgoing_messages", "shop"]) == (1, 0)


def test_what_awaits_a_broker_is_the_outgoing_backlog(sqlite_url, new_project):
    project = new_project(sqlite_url)
    shop = project.load(SHOP)
    shop.bus.use_broker("amqp://127.0.0.1")  # only a worker would connect
    shop.bus.send_many([shop.Listed("tea"), shop.Listed("tin")])
    project.query("update postroad_message set accepted_at = accepted_at - 90")
    samples = scrape(sqlite_url)
    assert (samples["workers", "shop"], samples["outgoing_messages", "shop"]) == (0, 2)
    assert 90 <= samples["oldest_message_age_seconds", "shop", "postroad.relay"] < 300
