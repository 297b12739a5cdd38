"""A union of messages may be written in any of Python's ways, also as Pydantic's discriminated union."""

from typing import Annotated

import pydantic
import pytest
from typing_extensions import TypeAliasType

from postroad import Bus, InvalidMessage, Workflow
from postroad.testing import Harness
from tests.time.messages import Order, Paid, Remind, Shipped, Work, Worked

FORMS = {
    "plain": lambda union: union,
    "annotated": lambda union: Annotated[union, pydantic.Field(discriminator="kind")],
    "alias": lambda union: TypeAliasType("Alias", Annotated[union, "any note"]),
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


def test_a_workflow_takes_a_union_of_replies_or_messages(form):
    bus, reply, news = Bus("shop"), form(Remind | Worked), form(Paid | Shipped)

    @bus.workflow(by="order")
    async def fulfil(order: Order, flow: Workflow):
        first, [second] = await flow.request(Work(1), reply), await flow.gather([Work(2)], reply)
        return Remind(first.number + second.number + (await flow.receive(news)).amount)

    @bus.handler
    def work(message: Work):
        return Worked(message.number)

    with Harness(bus) as test:
        bus.send_many([Order("a"), Paid("a", 10)])
        test.drain()
        assert (test.dead, test.sent(Remind)) == ([], [Remind(13)])


def test_a_handler_and_its_requester_take_a_union(form):
    bus, request, reply = Bus("shop"), form(Work | Remind), form(Paid | Worked | None)

    @bus.handler
    def work(message: request) -> reply:
        return Worked(1) if isinstance(message, Work) else None

    assert {each.cls for each in bus.subscriptions["work"].functions[0].sends} == {Paid, Worked}
    with Harness(bus):
        assert (bus.request(Work(1), reply), bus.request(Remind(1), reply)) == (Worked(1), None)
        with pytest.raises(InvalidMessage, match=r"expects 'time\.paid' or 'time\.shipped'"):
            bus.request(Work(2), form(Paid | Shipped))
