"""An operator can see what is wrong with a sensitive workflow's code, and none of its values."""

import asyncio
import itertools
import re
from dataclasses import dataclass

import pytest

from postroad import Bus, Retry, RetryAfter, Workflow, command
from postroad.testing import Harness
from tests.time.messages import Paid, Work

SECRET = "my diagnosis"


@command("sensitive.ask", key="order", sensitive="prompt")
@dataclass
class Ask:
    order: str
    prompt: str


@command("sensitive.checked", sensitive="prompt")
@dataclass
class Checked:
    prompt: str

    def __post_init__(self):
        if self.prompt:
            raise ValueError(f"cannot take {self.prompt}")


def invalid(prompt):
    message = Checked("")
    message.prompt = prompt
    return message


async def raises_on_replay(ask, flow, run):
    if run:
        raise ValueError(ask.prompt)
    await flow.sleep(1)


MISTAKES = {
    "another value": (
        lambda ask, flow, run: flow.request(Work(run)),
        r"step 1 of answer, at test_workflows.py:\d+: the code has `request Work` with another `number`",
    ),
    "an early error": (raises_on_replay, "the code raises ValueError, and the record has `sleep`"),
    "asyncio": (lambda ask, flow, run: asyncio.sleep(1), "can await only"),
    "no await": (lambda ask, flow, run: (flow.sleep(1), flow.sleep(2))[1], "add `await`"),
    "an unknown class": (lambda ask, flow, run: flow.receive(Paid), "add that class to its receives="),
    "an event": (lambda ask, flow, run: flow.request(Paid("a")), "use flow.send"),
    "an invalid message": (
        lambda ask, flow, run: flow.request(invalid(ask.prompt)),
        r"^Reject at test_workflows.py:\d+ in answer \(text hidden\)$",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_in_a_workflow_stays_readable(name, caplog):
    (mistake, shown), bus, runs = MISTAKES[name], Bus("agent"), itertools.count()

    @bus.workflow(by="order")
    async def answer(ask: Ask, flow: Workflow):
        await mistake(ask, flow, next(runs))

    @bus.handler
    def work(message: Work): ...

    with Harness(bus, raise_errors=False) as test:
        bus.send(Ask("a", SECRET))
        test.advance(1)
        [letter] = test.dead
        assert re.search(shown, letter.error)
        assert SECRET not in letter.error + caplog.text


def test_the_delay_of_a_retry_stays_readable():
    bus = Bus("agent")

    @bus.handler(retry=Retry(attempts=1))
    def answer(ask: Ask):
        raise RetryAfter(3, ask.prompt if ask.order == "quoting" else "")

    with Harness(bus, raise_errors=False) as test:
        bus.send_many([Ask("plain", SECRET), Ask("quoting", SECRET)])
        test.drain()
        plain, quoting = (each.error for each in test.dead)
        assert plain == "RetryAfter: the handler asked for a pause of 3 s"
        assert quoting.endswith("in answer (text hidden)")
