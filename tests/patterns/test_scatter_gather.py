from dataclasses import dataclass

import pytest

from postroad import Answers, Bus, DeclarationError, Reject, Retry, command, document, event
from tests.support.openings import openings


@command("asking.buy", key="sku")
@dataclass
class Buy:
    sku: str


@event("asking.wanted")
@dataclass
class Wanted:
    sku: str


@document("asking.quote", id="cents")
@dataclass
class Quote:
    cents: int


def supplier(bus, name, answer, takes=Buy):
    """It answers with a price, nothing, an error, or a price after a pause of 50 s."""
    runs = []

    @bus.handler(name=name, on=name if takes is Buy else (), retry=Retry(delay=50, max_delay=50))
    def quote(question: takes) -> Quote | None:
        runs.append(question)
        if answer == "fail":
            raise Reject("sold out")
        if answer == "slow" and len(runs) == 1:
            raise OSError
        return answer and Quote(1 if answer == "slow" else answer)


def gather(bus, **options):
    seen = []

    @bus.scatter_gather(**{"timeout": 10} | options)
    def choose(buy: Buy, answers: Answers[Quote]) -> Quote | None:
        seen.append((buy, answers))
        return answers.lowest("cents")

    return seen


def test_all_who_answer_by_the_deadline_with_who_failed_or_stayed_silent(bus, start):
    suppliers = {"a": 9, "b": 7, "c": "fail", "d": None, "e": "slow"}
    for name, answer in suppliers.items():
        supplier(bus, name, answer)
    seen = gather(bus, recipients=list(suppliers))
    test = start(raise_errors=False)
    bus.send(Buy("nut"))
    test.drain()
    assert [each["missing"] for each in openings(test.url)] == [["e"]]

    test = start(raise_errors=False)
    test.advance(100)
    [(buy, answers)] = seen
    assert (buy, answers.replies) == (Buy("nut"), {"a": Quote(9), "b": Quote(7)})
    assert (answers.declined, answers.silent, answers.complete) == (["d"], ["e"], False)
    assert answers.failed["c"].error == "Reject: sold out"
    assert answers.highest(lambda quote: quote.cents) == Quote(9)
    assert [each.reason for each in test.dead] == ["failed", "late"]


def test_it_ends_when_all_have_answered_and_answers_its_own_request(bus, start):
    supplier(bus, "a", 7)
    supplier(bus, "b", 7)
    gather(bus, recipients=lambda buy: ["a", "b"] if buy.sku == "nut" else [])
    test = start()
    bus.send_many([Buy("nut"), Buy("nut"), Buy("moon")], reply_to="mine")
    test.drain()

    assert test.sent(Quote, to="mine") == [Quote(7), Quote(7)]
    assert {each.channel for each in test.waiting} == {"mine"}
    assert test.dead == openings(test.url) == []


def test_the_first_few_end_it_and_the_rest_are_not_late(bus, start):
    for name, answer in {"a": "fail", "b": "slow", "c": 3, "d": 4}.items():
        supplier(bus, name, answer)
    seen = gather(bus, recipients=list("abcd"), first=2)
    test = start(raise_errors=False)
    bus.send(Buy("nut"))
    test.advance(100)

    assert [(list(each.replies), each.silent, each.complete) for _, each in seen] == [
        (["c", "d"], ["b"], True)
    ]
    assert [each.subscription for each in test.dead] == ["a"]


@pytest.mark.parametrize("expect", [None, ["north/quote", "south/quote"]])
def test_over_an_event(bus, start, expect):
    north, south = Bus("north"), Bus("south")
    supplier(north, "quote", 5, Wanted)
    supplier(south, "quote", 6, Wanted)
    seen = gather(bus, ask=lambda buy: Wanted(buy.sku), expect=expect)
    test = start(bus, north, south)
    bus.send(Buy("nut"))
    test.drain()
    assert bool(seen) == bool(expect)

    test.advance(100)
    assert [each.replies for _, each in seen] == [{"north/quote": Quote(5), "south/quote": Quote(6)}]


def test_it_must_say_whom_it_asks(bus):
    with pytest.raises(DeclarationError, match="recipients="):
        gather(bus)
