"""`postroad asyncapi` and `postroad diagram`."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

APPS = Path(__file__).with_name("apps")
SHOP = (APPS / "shop.py").read_text()
AWKWARD = (APPS / "awkward.py").read_text()


def described(postroad, source):
    code, printed = postroad("asyncapi", source)
    assert code == 0
    return json.loads(printed)


def resolved(document, reference):
    for step in reference["$ref"].split("/")[1:]:
        document = document[step]
    return document


@pytest.mark.parametrize("source", [SHOP, AWKWARD, "bus = Bus('empty')"], ids=["shop", "awkward", "empty"])
def test_the_document_is_valid_asyncapi(postroad, shared_data, source):
    document = described(postroad, source)
    schema = json.loads((shared_data / "asyncapi/asyncapi-3.0.0.schema.json").read_text())
    Draft7Validator(schema).validate(document)
    for reference in re.findall(r'"\$ref": "(.*?)"', json.dumps(document)):
        assert resolved(document, {"$ref": reference})


def test_the_operations_follow_the_declarations(postroad, tmp_path):
    document = described(postroad, SHOP)
    operations = {
        (
            name.partition(".")[0],
            each["action"],
            resolved(document, each["channel"])["address"],
            *(resolved(document, resolved(document, message))["name"] for message in each["messages"]),
        )
        for name, each in document["operations"].items()
    }
    assert operations == {
        ("split", "receive", "orders.place", "orders.place"),
        ("split", "send", "lines.check", "lines.check"),
        ("route", "receive", "lines.check", "lines.check"),
        ("route", "send", "lines.food", "lines.check"),
        ("route", "send", "lines.other", "lines.check"),
        ("confirm", "receive", "lines.food", "lines.check"),
        ("confirm", "send", "orders.confirmed", "orders.confirmed"),
        ("choose", "receive", "orders.confirmed", "orders.confirmed"),
        ("choose", "send", "carriers.ask", "orders.confirmed"),
        ("choose", "receive", "quotes.given", "quotes.given"),
        ("audit", "receive", "orders.#", "orders.confirmed", "orders.place", "orders.viewed"),
        ("shop", "send", "orders.viewed", "orders.viewed"),
    }
    assert [path.name for path in tmp_path.iterdir()] == ["app.py"]


def test_a_payload_schema_judges_real_bodies(postroad):
    document = described(postroad, SHOP)
    payload = Draft7Validator(document | document["components"]["messages"]["orders.place"]["payload"])
    body = {"order_id": "1", "lines": [["tea", 2]], "paid_by": {"type": "Card", "discriminator": "x"}}
    assert payload.is_valid(body)
    assert not payload.is_valid(body | {"lines": [[2, "tea"]]})
    assert not payload.is_valid(body | {"paid_by": {"type": "Card"}})


def test_names_that_look_alike_stay_apart(postroad):
    document = described(postroad, AWKWARD)
    assert len(document["channels"]) == len(document["components"]["messages"]) == 3


def edges(chart):
    labels = {
        id: re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label)
        for id, label in re.findall(r'(n\d+)[(\[/]+"(.*)"', chart)
    }
    return {(labels[a], labels[b]) for a, b in re.findall(r"^ +(n\d+) -.* (n\d+)$", chart, re.M)}


def test_the_diagram_follows_the_declarations(postroad):
    split, route, confirm = "split<br>«splitter»", "route<br>«router»", "confirm<br>«aggregator»"
    choose = "choose<br>«scatter-gather»"
    paths = [
        ["orders.place", split, "lines.check", route, "lines.food", confirm, "orders.confirmed", choose],
        [route, "lines.other"],
        ["quotes.given", choose, "carriers.ask"],
        ["application", "orders.viewed", "orders.#", "audit<br>«wire tap»"],
        ["orders.place", "orders.#"],
        ["orders.confirmed", "orders.#"],
    ]
    assert edges(postroad("diagram", SHOP)[1]) == {edge for path in paths for edge in pairwise(path)}


def test_names_stay_text_in_a_diagram(postroad):
    chart = postroad("diagram", AWKWARD)[1]
    assert ('a"]-->b[<img/src=x>`$$&;|.end', '_x_ **y** fa:fa-car %%{init}%% "größe"') in edges(chart)
    for label in re.findall(r'"(.*)"', chart):
        assert re.fullmatch(r"(#\d+;|[\w ./-])+", label) and not label.startswith("_")
