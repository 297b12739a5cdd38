import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

from postroad import Bus, Group, Reject, RequestFailed, RequestTimeout, Retry, command, document, event
from postroad.testing import chaos


@command("trial.ask")
@dataclass
class Ask:
    parts: int


@document("trial.part")
@dataclass
class Part:
    number: int


@event("trial.total")
@dataclass
class Total:
    value: int


@pytest.fixture
def bus():
    return Bus("trial")


def test_a_request_is_answered_on_the_tests_clock(bus, store_url, harness):
    failures = [KeyError()]

    @bus.handler(retry=Retry(delay=20, max_delay=20))
    def answer(question: Ask) -> Total:
        if question.parts < 0:
            raise Reject("negative")
        if question.parts == 2 and failures:
            raise failures.pop()
        return Total(question.parts)

    test = harness(bus, store=store_url, raise_errors=False)
    began = test.now
    assert bus.request(Ask(1)) == asyncio.run(bus.arequest(Ask(1))) == Total(1)
    assert test.now == began
    assert bus.request(Ask(2)) == Total(2)
    assert test.now - began == timedelta(seconds=20)
    with pytest.raises(RequestFailed, match="negative"):
        bus.request(Ask(-1))
    with pytest.raises(RequestTimeout):
        bus.request(Part(1), timeout=3600)
    assert test.now - began == timedelta(seconds=3620)


def test_a_handlers_exception_comes_out_of_a_request(bus, harness):
    @bus.handler
    def answer(question: Ask) -> Total:
        raise KeyError

    harness(bus)
    with pytest.raises(KeyError):
        bus.request(Ask(1))


def test_split_and_aggregate_is_exact_under_chaos(bus):
    @bus.splitter
    def split(question: Ask) -> list[Part]:
        return [Part(number) for number in range(1, question.parts + 1)]

    @bus.aggregator(timeout=60)
    def total(group: Group[Part]) -> Total:
        assert group.complete
        return Total(sum(part.number for part in group.messages))

    def flow(test):
        bus.send_many([Ask(3), Ask(4)])
        test.advance(minutes=5)
        assert sorted(each.value for each in test.sent(Total)) == [6, 10]
        assert not test.dead and not test.waiting

    chaos(flow, bus, runs=15)
