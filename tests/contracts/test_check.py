import json
import sys
from pathlib import Path

import pytest

FILE = Path("postroad.contracts.json")

APPS = Path(__file__).with_name("apps")
ORDERS = (APPS / "orders.py").read_text()
BILLING = (APPS / "billing.py").read_text()
NEW_TOPIC = (APPS / "new_topic.py").read_text()


def findings(postroad, source, *options):
    code, printed = postroad("check", source, "--json", *options)
    report = json.loads(printed)
    assert code == (not report["ok"]) == any(each["level"] == "break" for each in report["findings"])
    return [(each["level"], each["problem"], each["subscribers"]) for each in report["findings"]]


@pytest.fixture(params=["same file", "exported", "sqlite", "postgres"])
def billing(request, postroad):
    """The options that make the billing service known, once the orders' contract is committed."""
    options = {"same file": [], "exported": ["--file", "billing.json"]}.get(
        request.param, ["--file", "unused"]
    )
    assert postroad("check", BILLING, "--update", *options)[0] == 0
    if request.param in ("sqlite", "postgres"):
        url = request.getfixturevalue(f"{request.param}_url")
        bus = sys.modules["app"].bus
        bus.use_store(url)
        bus.register()
        bus.close()
        options = ["--store", url]
    assert postroad("check", ORDERS, "--update")[0] == 0
    return [each.replace("--file", "--against") for each in options]


def test_a_break_names_the_subscribers_of_other_services(postroad, billing):
    assert findings(postroad, ORDERS, *billing) == []
    assert findings(postroad, ORDERS.replace("cents", "total"), *billing) == [
        ("break", "`cents` was removed or renamed", ["billing/archive", "billing/bill"]),
        ("break", "`total` is newly required", ["billing/archive", "billing/bill"]),
        ("break", "billing requires `cents`, which orders does not promise", ["billing/bill"]),
    ]
    assert findings(postroad, ORDERS + NEW_TOPIC, *billing) == [
        ("break", "it is a new topic, which 'orders.*' would begin to receive", ["billing/archive"])
    ]
    assert findings(
        postroad, ORDERS.replace("key=", "version=2, key=").replace("cents", "total"), *billing
    ) == [("warning", "orders sends version 2, and billing knows only 1", ["billing/bill"])]
    assert findings(postroad, 'bus = Bus("orders")', *billing) == [
        ("break", "it is no longer sent", ["billing/archive", "billing/bill"])
    ]


def test_update_accepts_a_change_but_not_a_mismatch(postroad):
    postroad("check", BILLING, "--update")
    postroad("check", ORDERS, "--update")
    code, printed = postroad("check", ORDERS + NEW_TOPIC, "--update")
    assert code == 0 and "accepted: orders.viewed" in printed
    assert findings(postroad, ORDERS + NEW_TOPIC) == []
    assert findings(postroad, BILLING.replace("cents: int", "cents: str"), "--update") == [
        ("break", "orders sends `cents` as integer, and billing reads it as string", ["billing/bill"])
    ]


def test_a_services_own_pattern_and_handlers_count(postroad):
    postroad("check", BILLING, "--update")
    assert findings(postroad, BILLING + NEW_TOPIC)[0][2] == ["billing/archive"]
    assert findings(postroad, BILLING + NEW_TOPIC.replace("@event", "@command")) == [
        ("warning", "no handler takes this command", [])
    ]
    assert ("break", "it is no longer handled", ["billing/bill"]) in findings(
        postroad, BILLING.replace("@bus.handler\n", "")
    )


def test_a_safe_change_passes_and_nothing_is_written(postroad, tmp_path):
    assert "--update" in postroad("check", ORDERS)[1] and not FILE.exists()
    postroad("check", ORDERS, "--update")
    before = FILE.read_bytes()
    code, printed = postroad("check", ORDERS.replace("cents: int", "cents: int\n    note: str = ''"))
    assert code == 0 and "no subscriber gets this event" in printed and "behind the code" in printed
    assert "behind" not in postroad("check", ORDERS)[1]
    assert FILE.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {"app.py", FILE.name}


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-20],
        lambda text: f"<<<<<<< HEAD\n{text}",
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace('"schema"', '"shema"'),
        lambda text: text.replace('"version": 1', '"version": 1, "version": 2'),
        lambda text: text.replace('"orders.placed": {', '"orders.other": {'),
    ],
)
def test_a_damaged_file_is_named_and_kept_until_update(postroad, damage):
    postroad("check", ORDERS, "--update")
    whole = FILE.read_text()
    FILE.write_text(damage(whole))
    code, printed = postroad("check", ORDERS)
    assert code == 1 and f"{FILE} is damaged" in printed and FILE.read_text() == damage(whole)
    assert postroad("check", ORDERS, "--update", "--file", "own.json", "--against", FILE.name)[0] == 1
    assert postroad("check", ORDERS, "--update")[0] == 0 and FILE.read_text() == whole


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(postroad, encoding):
    postroad("check", ORDERS, "--update")
    FILE.write_text(FILE.read_text(), encoding=encoding, newline="\r\n")
    assert postroad("check", ORDERS)[0] == 0
    assert postroad("check", ORDERS.replace("cents: int", "cents: str"))[0] == 1


def test_a_missing_peer_is_an_error_and_is_not_created(postroad):
    assert "cannot read gone.json" in postroad("check", ORDERS, "--update", "--against", "gone.json")[1]
    assert "there is no store" in postroad("check", ORDERS, "--update", "--store", "sqlite:///gone.db")[1]
    assert not Path("gone.db").exists() and not FILE.exists()


def test_another_services_names_stay_text(postroad):
    postroad("check", BILLING, "--update")
    FILE.write_text(FILE.read_text().replace('"bill"', '"bill\\u001b[2J"'))
    printed = postroad("check", ORDERS.replace("cents", "total"), "--update")[1]
    assert "billing/bill\\x1b[2J" in printed and "\x1b" not in printed
