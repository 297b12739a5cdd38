"""A compensation never overtakes the handler whose work it undoes."""

import threading
from dataclasses import dataclass

import pytest

from postroad import Bus, Process, Workflow, step
from tests.support.database import query
from tests.support.waiting import eventually
from tests.time.messages import Order, Undo, Work, Worked


def as_workflow(bus):
    @bus.workflow(by="order")
    async def fulfil(order: Order, flow: Workflow) -> None:
        try:
            await flow.request(Work(1), Worked)
        finally:
            flow.send(Undo())


def as_process(bus):
    @bus.process(by="order")
    @dataclass
    class Fulfil:
        @step(starts=True)
        def begin(self, order: Order, process: Process):
            process.on_abort(Undo())
            process.request(Work(1))


@pytest.mark.parametrize("declare", [as_workflow, as_process])
def test_a_cancellation_waits_for_a_running_handler(store_url, declare):
    declare(bus := Bus("shop", store_url))
    seen, may_end = [], threading.Event()

    @bus.handler
    def charge(message: Work) -> None:
        seen.append("charging")
        may_end.wait(60)
        seen.append("charged")

    @bus.handler
    def refund(message: Undo) -> None:
        seen.append("refunded")

    with bus.running():
        id = bus.send(Order("a"))
        eventually(lambda: seen)
        bus.cancel(correlation_id=id)
        is_put_off = "select 1 from postroad.delivery where state = 'retrying'"
        eventually(lambda: "refunded" in seen or query(store_url, is_put_off))
        may_end.set()
        eventually(lambda: len(seen) == 3)
    bus.close()
    assert seen == ["charging", "charged", "refunded"]
