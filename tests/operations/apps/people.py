"""Puts what people write into every place where the store can keep it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from postroad import (
    Answers,
    Bus,
    Context,
    DeadLettered,
    Envelope,
    Fault,
    Group,
    Process,
    Reject,
    Wait,
    Workflow,
    command,
    document,
    event,
    step,
)
from postroad.endpoints import Blob, ClaimCheck
from tests.support.waiting import eventually

bus = Bus("people", propagate=["note"])
claims = ClaimCheck(bus, os.environ["BLOBS"])
seen = []


def block():
    Path("running").touch()
    eventually(Path("go").exists)


@command("people.write", key="person", id="id", tenant="company")
@dataclass
class Write:
    id: str
    person: str
    text: str
    then: str = "publish"
    company: str = "acme"
    scan: Blob | None = None


@event("people.written", key="topic")
@dataclass
class Written:
    topic: str
    text: str


@command("people.unheard", key="person")
@dataclass
class Unheard:
    person: str
    text: str


@document("people.echo")
@dataclass
class Echo:
    text: str


@bus.handler
def write(message: Write, ctx: Context) -> Written | Echo:
    ctx.progress(message.text)
    if message.then == "reject":
        raise Reject(f"cannot take {message.text}")
    if message.then == "fail":
        raise RuntimeError(f"choked on {message.text}")
    if message.then == "wait":
        raise Wait(Written, key="never")
    if message.then == "block":
        block()
    seen.append(message.text)
    return Echo(message.text) if message.then == "echo" else Written("news", message.text)


@bus.handler
def read(written: Written) -> None:
    seen.append(f"read {written.text}")


@bus.wire_tap(on="people.write")
def tap(copy: Envelope) -> None:
    assert copy.body


@bus.handler
def page(letter: DeadLettered) -> None: ...


@bus.handler(on="people.faults")
def hear(fault: Fault) -> None:
    seen.append(f"{fault.request_id} {fault.reason}")


@command("people.sign", key="person")
@dataclass
class Sign:
    person: str
    petition: str
    number: int
    text: str


@bus.aggregator(by="petition", size=3, number="number", timeout=60)
def petition(group: Group[Sign], ctx: Context) -> Written:
    seen.append(([each.text for each in group], list(group.missing), ctx.headers.get("note")))
    return Written(group.key, " ".join(each.text for each in group))


@command("people.queue", key="person")
@dataclass
class Queue:
    person: str
    desk: str
    number: int
    text: str


@bus.aggregator(by="desk", size=3, timeout=60, on="people.huddle")
def huddle(group: Group[Queue]) -> None:
    seen.append([each.text for each in group])


@bus.resequencer(by="desk", number="number", timeout=60, on_gap="skip")
def serve(message: Queue) -> None:
    seen.append(message.text)


@command("people.order", key="person")
@dataclass
class Order:
    person: str
    order: str
    text: str


@command("people.pay", key="order")
@dataclass
class Pay:
    order: str
    is_last: bool = False
    is_refused: bool = False
    blocks: bool = False


@bus.process(by="order")
@dataclass
class Delivery:
    texts: list[str] = field(default_factory=list)

    @step(starts=True)
    def ordered(self, order: Order, process: Process) -> None:
        self.texts.append(order.text)
        process.on_abort(Written("undone", order.text))

    @step
    def paid(self, pay: Pay, process: Process) -> Written:
        if pay.blocks:
            block()
        if pay.is_refused:
            raise Reject(f"cannot ship to {self.texts}")
        if pay.is_last:
            process.finish()
        return Written(pay.order, " ".join(self.texts))


@command("people.apply", key="person")
@dataclass
class Apply:
    person: str
    case: str
    text: str
    referee: str = "nobody"


@command("people.approve", key="case")
@dataclass
class Approve:
    case: str


@bus.workflow(by="case")
async def application(first: Apply, flow: Workflow) -> Written:
    await flow.receive(Approve)
    try:
        await flow.request(Unheard(first.referee, first.text), Echo)
    except Exception as error:
        seen.append(str(error))
    return Written(first.case, "decided")


@command("people.ask", key="person")
@dataclass
class Ask:
    person: str
    text: str


@bus.handler(on="people.quick")
def quick(ask: Ask) -> Echo:
    return Echo(ask.text)


@bus.scatter_gather(recipients=["people.quick", "people.slow"], timeout=60)
def poll(ask: Ask, answers: Answers[Echo]) -> None:
    seen.append(f"polled {ask.text}")


@command("people.roster")
@dataclass
class Roster:
    people: list[str]


@command("people.entry", key="person")
@dataclass
class Entry:
    person: str


@bus.splitter
def split(roster: Roster) -> list[Entry]:
    return list(map(Entry, roster.people))


@bus.aggregator(timeout=60)
def count(group: Group[Entry]) -> None:
    seen.append(([each.person for each in group], list(group.missing)))
