"""A request that no handler will answer gets a `Fault` from the store."""

from contextlib import closing
from dataclasses import dataclass

import pytest

from postroad import Bus, Context, Envelope, Fault, RequestFailed, Snooze, Workflow, command, document
from tests.support.stepping import Steps


@command("unanswered.charge", id="order")
@dataclass
class Charge:
    order: str
    cents: int = 5


@document("unanswered.charged")
@dataclass
class Charged:
    order: str


@command("unanswered.buy", key="buyer")
@dataclass
class Buy:
    buyer: str
    cents: int = 5


@pytest.fixture
def bus():
    return Bus("shop", propagate=["region"])


@pytest.fixture
def charged(bus):
    charged = []

    @bus.handler
    def charge(message: Charge, ctx: Context) -> Charged:
        charged.append(ctx.tenant)
        return Charged(message.order)

    return charged


@pytest.fixture
def heard(bus):
    heard = []

    @bus.handler(on="answers")
    def hear(answer: Charged | Fault, ctx: Context):
        heard.append((answer.reason if isinstance(answer, Fault) else "reply", ctx.headers.get("region")))

    return heard


def test_a_workflow_learns_that_its_request_is_a_duplicate_or_a_conflict(bus, start, charged):
    endings = {}

    @bus.workflow(by="buyer")
    async def buy(message: Buy, flow: Workflow):
        try:
            await flow.request(Charge("o", message.cents), Charged)
            endings[message.buyer] = "reply"
        except RequestFailed as failure:
            endings[message.buyer] = failure.fault.reason

    test = start()
    for message in Buy("ann"), Buy("b:o:b"), Buy("cy", cents=6):
        bus.send(message)
        test.drain()
    assert endings == {"ann": "reply", "b:o:b": "duplicate", "cy": "conflict"}
    assert len(charged) == 1


def test_a_duplicate_of_a_plain_send_fails_at_once(bus, start, charged):
    start()
    bus.send(Charge("o"))
    with pytest.raises(RequestFailed, match="was a duplicate"):
        bus.request(Charge("o"), Charged)


def test_each_requester_gets_one_answer_however_often_it_asks(bus, start, charged, heard):
    test = start()
    for order, first_address in [("own", "answers"), ("other", "elsewhere")]:
        bus.send(Charge(order), reply_to=first_address)
        bus.send_many([Charge(order)] * 2, reply_to="answers", headers={"region": order, "odd": "\0"})
        test.drain()
    assert heard == [("reply", None), ("duplicate", "other")]


def test_a_duplicate_with_a_bad_return_address_is_only_dropped(bus, start, charged):
    test = start()
    for headers in (
        {},
        {"replyto": "no channel"},
        {"replyto": "postroad.replies.a", "postroadtoken": "t" * 300},
    ):
        body, name = b'{"order": "o"}', "unanswered.charge"
        bus.send(Envelope(id="o", channel=name, type=name, source="erp", body=body, headers=headers))
    assert test.sent(Fault) == []


def test_a_replaced_request_is_answered_unless_its_requester_replaced_it(bus, start, charged, heard):
    test = start()
    for cents, address in enumerate(["answers", "answers", "elsewhere"]):
        bus.send(Charge("o", cents), reply_to=address, replace=True)
    test.drain()
    assert (heard, len(charged)) == ([("superseded", None)], 1)


@pytest.mark.parametrize("is_running", [False, True])
def test_a_cancelled_request_is_answered_once_with_its_headers(store_url, is_running):
    bus, heard = Bus("shop", store_url, propagate=["region"]), []

    @bus.handler
    def charge(message: Charge):
        raise Snooze(60)

    @bus.wire_tap(on="unanswered.charge")
    def audit(envelope: Envelope): ...

    @bus.handler(on="answers")
    def hear(fault: Fault, ctx: Context):
        heard.append((fault.reason, ctx.headers["region"]))

    with closing(bus), closing(Steps(bus)) as steps:
        bus.send(Charge("o"), reply_to="answers", headers={"region": "eu"})
        claims = {name: steps.claim(name) for name in ("audit", "charge") if is_running}
        bus.cancel(correlation_id="o")
        for name, claimed in claims.items():
            steps.run(name, claimed)
        steps.drain()
    assert heard == [("cancelled", "eu")]


@pytest.mark.parametrize("replace", [False, True])
def test_an_id_of_another_tenant_is_a_conflict(bus, start, charged, replace):
    test = start()
    for tenant in "a", "a", None, "b", "c":
        bus.send(Charge("o"), tenant=tenant, replace=replace)
    test.drain()
    assert (charged, [letter.reason for letter in test.dead]) == (["a"], ["conflict"] * 2)


def test_a_tenant_never_gets_the_reply_to_another(bus, start, charged):
    start()
    assert bus.request(Charge("o"), Charged, tenant="a") == Charged("o")
    with pytest.raises(RequestFailed, match="another tenant"):
        bus.request(Charge("o"), Charged, tenant="b")
    assert bus.request(Charge("o"), Charged, tenant="a") == Charged("o")


def test_nor_does_a_tenant_that_a_hook_names(bus, start, charged):
    bus.on_send(lambda _: {"postroadtenant": tenant})
    start()
    tenant = "a"
    assert bus.request(Charge("o"), Charged) == Charged("o")
    tenant = "b"
    with pytest.raises(RequestFailed, match="another tenant"):
        bus.request(Charge("o"), Charged)


def test_a_request_that_is_sent_anew_does_not_get_the_answer_to_the_earlier_one(bus, start, charged):
    test = start()
    with pytest.raises(TimeoutError):
        bus.request(Charge("o"), Charged, delay=60, timeout=1)
    assert bus.cancel("o") == 1
    with pytest.raises(TimeoutError):
        bus.request(Charge("o"), Charged, delay=60, timeout=1, replace=True)
    test.advance(60)
    assert (bus.request(Charge("o"), Charged), len(charged)) == (Charged("o"), 1)


def test_a_cancelled_request_is_answered_although_its_worker_dies(store_url):
    bus, heard = Bus("shop", store_url), []

    @bus.handler
    def charge(message: Charge):
        pytest.fail("it ran")

    @bus.handler(on="answers")
    def hear(fault: Fault):
        heard.append(fault.reason)

    with closing(bus):
        with closing(Steps(bus)) as dying:
            bus.send(Charge("o"), reply_to="answers")
            assert dying.claim("charge")
            bus.cancel(correlation_id="o")
        with closing(Steps(bus)) as steps:
            steps.drain()
    assert heard == ["cancelled"]


@pytest.mark.parametrize("what", [{"id": "o"}, {"correlation_id": "c"}], ids=["id", "conversation"])
def test_a_request_is_answered_if_it_is_cancelled_before_it_is_stored(bus, start, charged, heard, what):
    @bus.handler
    def buy(message: Buy):
        if message.cents:
            bus.send(Charge("o"), reply_to="answers", headers={"region": "eu"}, correlation_id="c")
        else:
            assert bus.cancel(**what) == 1

    start()
    with closing(Steps(bus)) as steps:
        bus.send_many([Buy("ann"), Buy("ann", 0)])
        steps.drain()
    assert (heard, charged) == ([("cancelled", "eu")], [])
