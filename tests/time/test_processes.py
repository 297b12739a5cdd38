from dataclasses import dataclass

import pytest

from postroad import Context, Envelope, Group, Process, Snooze, step
from postroad.operations import Operations
from tests.time.messages import Order, Paid, Shipped, Undo, Work, Worked


def declare(bus, if_missing="wait", **options):
    seen = []

    @bus.process(by="order", **options)
    @dataclass
    class Fulfil:
        replies: int = 0

        @step(starts=True)
        def begin(self, order: Order, process: Process):
            process.on_abort(Undo(order.lines))
            for number in range(order.lines):
                process.request(Work(number))

        @step(reply=True)
        def worked(self, reply: Worked):
            seen.append(reply)

        @step(if_missing=if_missing)
        def paid(self, paid: Paid, process: Process):
            seen.append(paid)
            (process.finish if paid.amount else process.abort)()

    @bus.handler
    def work(message: Work, ctx: Context):
        if message.number >= 2:
            raise Snooze(60)
        ctx.reply(Worked(message.number), delay=10)

    @bus.handler
    def undo(message: Undo):
        seen.append(message)

    return seen


def test_a_step_can_ignore_a_message_with_no_instance(bus, start):
    seen, test = declare(bus, if_missing="ignore"), start()
    bus.send_many([Paid("a", 1), Order("a"), Paid("a", 2), Paid("a", 3)])
    test.advance(days=2)
    assert (seen, test.dead, test.waiting) == ([Paid("a", 2)], [], [])


@pytest.mark.parametrize(
    ("on_late", "paid", "late"), [("reject", [1], 3), ("ignore", [1], 0), ("restart", [1, 3], 1)]
)
def test_late_messages(bus, start, on_late, paid, late):
    seen, test = declare(bus, on_late=on_late), start()
    bus.send_many([Order("a"), Paid("a", 1), Paid("a", 2), Order("a"), Paid("a", 3)])
    test.drain()
    assert ([each.amount for each in seen], [each.reason for each in test.dead]) == (paid, ["late"] * late)


def test_an_abort_withdraws_its_requests_and_drops_their_replies(bus, start):
    seen, test = declare(bus, on_late="restart"), start()
    bus.send(Order("a", 8))
    test.drain()
    bus.send_many([Paid("a", 0), Order("a", 0)])
    test.advance(hours=1)
    assert (seen, test.dead, test.waiting) == ([Paid("a", 0), Undo(8)], [], [])


def test_cancelling_its_conversation_aborts_a_process_once(bus, start):
    seen, test, api = declare(bus), start(), Operations(bus.store)
    id = bus.send(Order("a", 3))
    bus.send(Order("b"))
    test.drain()
    api.control.pause("undo")
    assert bus.cancel(correlation_id=id) == 3
    test.drain()
    assert bus.cancel(correlation_id=id) == 0
    api.control.resume("undo")
    test.advance(hours=1)
    assert (seen, test.dead, test.waiting) == ([Undo(3)], [], [])
    assert [each.key for each in api.waiting.openings()] == ["b"]


def test_a_split_whose_parts_all_vanish_is_a_dead_letter_once_none_is_under_way(bus, start):
    @bus.splitter
    def split(order: Order) -> list[Work]:
        return [Work(number) for number in range(order.lines)]

    @bus.handler
    def work(message: Work) -> Worked | None:
        return Worked(message.number) if message.number == 2 else None

    @bus.aggregator(timeout=60)
    def total(group: Group[Worked]) -> Shipped:
        return Shipped(group.key, len(group))

    test, control = start(), Operations(bus.store).control
    control.pause("work")
    bus.send_many([Order("none", 2), Order("one", 3)])
    test.advance(600)
    assert test.dead == []
    control.resume("work")
    test.advance(60)
    assert [(each.reason, each.error) for each in test.dead] == [
        ("unmet", "none of the 2 parts of 'none' came within 60 s")
    ]
    assert (test.sent(Shipped), test.waiting) == ([Shipped("one", 1)], [])


def test_the_letter_for_a_split_with_no_parts_ends_when_one_comes_after_all(bus, start):
    elsewhere = []

    @bus.splitter
    def split(order: Order) -> list[Work]:
        return [Work(1)]

    @bus.handler
    def hand_over(message: Work, ctx: Context):
        elsewhere.append(ctx.headers)

    @bus.aggregator(timeout=60)
    def total(group: Group[Worked]) -> Shipped:
        return Shipped(group.key, len(group))

    test = start()
    bus.send(Order("slow"))
    test.advance(61)
    assert [each.reason for each in test.dead] == ["unmet"]
    bus.send(Worked(1), headers=elsewhere[0])
    test.drain()
    assert (test.sent(Shipped), test.dead) == ([Shipped("slow", 1)], [])


def test_a_normalizers_translator_yields_several_messages(bus, start):
    @bus.normalizer(Shipped, on="files").translator
    def lines(file: Envelope):
        for line in file.body.decode().splitlines():
            yield Shipped(line)

    test = start()
    bus.send(
        Envelope(
            id="1", channel="files", type="csv", source="partner", body=b"a\nb\nc", content_type="text/csv"
        )
    )
    test.drain()
    assert ([each.order for each in test.sent(Shipped)], test.dead) == (["a", "b", "c"], [])
