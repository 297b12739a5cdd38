import asyncio
from dataclasses import dataclass

import pytest

from postroad import (
    Answers,
    Bus,
    Context,
    Envelope,
    Fault,
    Group,
    Handlers,
    InvalidMessage,
    PostroadError,
    Reject,
    RequestFailed,
    RequestTimeout,
    command,
    document,
    event,
)
from postroad.core.messages.outgoing import prepare
from postroad.core.messages.replies import reply_channel
from postroad.testing import Harness
from tests.support.database import query


@command("replying.ask")
@dataclass
class Ask:
    number: int


@command("replying.old")
@dataclass
class OldAsk:
    text: str


@document("replying.answer")
@dataclass
class Answer:
    number: int


@event("replying.asked")
@dataclass
class Asked:
    number: int


def test_a_handler_gets_its_reply_or_fault_as_a_message_after_a_restart(bus, start):
    oracle, asked, seen = Bus("oracle"), [], []

    @bus.handler
    def begin(old: OldAsk, ctx: Context) -> None:
        asked.extend(ctx.send(Ask(number), reply_to=Answer) for number in (1, 0))

    @bus.handler
    def hear(reply: Answer | Fault, ctx: Context) -> None:
        seen.append((reply, ctx.causation_id, ctx.correlation_id))

    @oracle.handler
    def answer(ask: Ask) -> Answer:
        if not ask.number:
            raise Reject("nothing to double")
        return Answer(2 * ask.number)

    test = start()
    first = bus.send(OldAsk("go"))
    test.drain()
    start(bus, oracle).drain()

    fault = Fault(asked[1], "replying.ask", "oracle/answer", "failed", "Reject: nothing to double")
    assert seen == [(Answer(2), asked[0], first), (fault, asked[1], first)]


def test_the_return_address_passes_through_routers_and_translators(bus, start):
    @bus.translator(to="sorting")
    def modernise(old: OldAsk) -> Ask:
        return Ask(int(old.text))

    @bus.router(on="sorting")
    def route(ask: Ask) -> str:
        return "replying.ask"

    @bus.handler
    def answer(ask: Ask) -> tuple[Asked, Answer]:
        return Asked(ask.number), Answer(ask.number)

    test = start()
    bus.send(OldAsk("4"), reply_to="mine")
    test.drain()

    assert test.sent(Answer) == test.sent(Answer, to="mine") == [Answer(4)]
    assert test.sent(Asked) == [Asked(4)]


def test_an_event_that_is_the_reply_is_still_published(bus, start):
    @bus.handler
    def answer(ask: Ask) -> Asked:
        return Asked(ask.number)

    test = start()
    bus.send(Ask(1), reply_to="mine")
    bus.send(Ask(2), reply_to=Asked)
    test.drain()

    assert test.sent(Asked, to="replying.asked") == [Asked(1), Asked(2)]
    assert test.sent(Asked, to="mine") == [Asked(1)]


def test_a_batch_replies_to_each_message(bus, start):
    @bus.handler
    def answer(asks: list[Ask], ctx: Context) -> None:
        for ask in asks:
            ctx.of(ask).reply(Answer(ask.number))

    test = start()
    bus.send(Ask(1), reply_to="a")
    bus.send(Ask(2), reply_to="b")
    test.drain()

    assert [(each.channel, each.message) for each in test.waiting] == [("a", Answer(1)), ("b", Answer(2))]


def test_a_return_address_that_is_not_a_channel_is_one_dead_letter(bus, start):
    @bus.handler
    def answer(ask: Ask) -> Answer:
        return Answer(1)

    test = start()
    bus.send(Ask(1), headers={"replyto": "no channel"})
    test.drain()

    assert [(each.attempts, "return address" in each.error) for each in test.dead] == [(1, True)]
    assert test.waiting == []


def test_a_gathering_function_that_fails_faults_the_request_behind_it(bus, start):
    @bus.splitter
    def letters(old: OldAsk) -> list[Asked]:
        return [Asked(1), Asked(2)]

    @bus.aggregator(timeout=10)
    def join(group: Group[Asked]) -> Answer:
        raise Reject("no")

    @bus.scatter_gather(recipients=["nobody"], timeout=10)
    def choose(ask: Ask, answers: Answers[Answer]) -> Answer:
        raise Reject("no")

    test = start()
    bus.send_many([OldAsk("ab"), Ask(1)], reply_to="mine")
    test.advance(20)

    assert [fault.replier for fault in test.sent(Fault, to="mine")] == ["shop/join", "shop/choose"]


def test_requests_that_could_get_no_answer_are_refused(bus, start):
    @bus.handler
    def begin(old: OldAsk) -> None:
        bus.request(Ask(1))

    test = start()
    with pytest.raises(InvalidMessage, match="scatter_gather"):
        bus.request(Asked(1))
    bus.send(OldAsk("go"))
    with pytest.raises(PostroadError, match="reply_to="):
        test.drain()


def test_a_reply_reaches_a_caller_with_a_store_of_its_own(store_url, tmp_path):
    """Envelopes are carried across as a broker's relay and intake carry them."""

    def carried(bus, channel):
        wire, tap = [], Handlers()

        @tap.wire_tap(on=channel)
        def carry(envelope: Envelope) -> None:
            wire.append(envelope)

        bus.include(tap)
        return wire

    caller, oracle = Bus("caller"), Bus("oracle")
    requests, replies = carried(caller, "replying.ask"), carried(oracle, reply_channel("caller"))

    @oracle.handler
    def answer(ask: Ask) -> Answer:
        return Answer(2 * ask.number)

    with Harness(caller, store=store_url) as test:
        with pytest.raises(RequestTimeout):
            caller.request(Ask(4), id="r1", timeout=0)
        test.drain()
    with Harness(oracle) as test:
        oracle.send_many(requests)
        test.drain()
    with Harness(caller, store=store_url) as test:
        caller.sender.append(prepare(reply, "oracle", {}) for reply in replies)
        assert caller.request(Ask(4), Answer, id="r1") == Answer(8)
        assert [each.channel for each in test.waiting] == ["replying.ask"]


def test_outside_requests_get_their_own_replies_and_typed_faults(project):
    app = project.load("tests.patterns.apps.oracle")
    web = Bus("web", project.url)  # it has no handlers and no workers
    for number in range(100):
        with pytest.raises(RequestTimeout, match="may still be handled"):
            web.request(app.Ask(number), timeout=0)
    project.start().ready()

    assert web.request(app.Ask(1000), app.Answer, timeout=60) == app.Answer(2000)
    assert web.request(app.Ask(7), timeout=60) == app.Answer(14)  # A duplicate gets the same reply.
    assert web.request(app.Ask(1001, "nothing"), timeout=60) is None

    async def ask_all(*asks, **options):
        requests = (web.arequest(ask, timeout=90, **options) for ask in asks)
        return await asyncio.gather(*requests, return_exceptions=True)

    numbers = range(2000, 2030)
    assert asyncio.run(ask_all(*map(app.Ask, numbers))) == [app.Answer(2 * n) for n in numbers]
    assert asyncio.run(ask_all(app.Ask(-1, "zero"), app.Ask(-2, "zero"))) == [app.Answer(0)] * 2

    failures = asyncio.run(ask_all(app.Ask(-3, "fail"), app.Ask(-4, "hang"), app.Ask(7, "zero")))
    failures += asyncio.run(ask_all(app.Ask(-5), expires=0)) + asyncio.run(ask_all(app.Ask(-6, "crash")))
    assert all(isinstance(each, RequestFailed) for each in failures), failures
    assert [each.fault.reason for each in failures] == ["failed", "failed", "conflict", "expired", "crashed"]
    assert str(failures[0]) == "oracle.ask is a dead letter (failed) at oracle/answer: ValueError: unlucky"

    assert query(project.url, "select count(*) from postroad.delivery where state <> 'dead'") == [(0,)]
    assert query(project.url, "select count(*) from postroad.subscription") == [(1,)]
    web.close()
