"""Workflows of several requests, workflows that sleep, and many schedules."""

from datetime import timedelta

import msgspec

from postroad import Bus, Workflow, command, document, event


@command("workflows.begin", key="number")
class Begin(msgspec.Struct):
    number: int
    steps: int


@command("workflows.step")
class Step(msgspec.Struct):
    total: int


@document("workflows.stepped")
class Stepped(msgspec.Struct):
    total: int


@event("workflows.ended")
class Ended(msgspec.Struct):
    total: int


stepping, sleeping, scheduled = Bus("workflows"), Bus("workflows"), Bus("schedules")


@stepping.workflow(by="number")
async def count(begin: Begin, flow: Workflow) -> Ended:
    total = 0
    for _ in range(begin.steps):
        total = (await flow.request(Step(total), Stepped)).total
    return Ended(total)


@stepping.handler
def add_one(step: Step) -> Stepped:
    return Stepped(step.total + 1)


@sleeping.workflow(by="number")
async def sleep(begin: Begin, flow: Workflow) -> None:
    await flow.sleep(timedelta(days=30))


for number in range(1000):
    scheduled.schedule(f"{number % 60} {number % 24} 29 2 *", name=f"schedule_{number}")(lambda: None)
