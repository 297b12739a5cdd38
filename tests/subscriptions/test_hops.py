from contextlib import closing

import msgspec
import pytest

from postroad import Bus, Context, DeclarationError, Envelope
from postroad.brokers import wire
from postroad.core.messages.outgoing import prepare
from postroad.operations import Selection
from postroad.testing import Harness
from tests.subscriptions.messages import Closed, Opened, collect, numbers


def test_an_endless_exchange_ends_as_a_dead_letter_that_shows_the_loop(new_bus, drain, ops):
    bus = new_bus(max_hops=6)
    listened = collect(bus, "listener", Opened | Closed)

    @bus.handler
    def close(opened: Opened) -> Closed:
        return Closed("a", opened.n + 1)

    @bus.handler
    def reopen(closed: Closed) -> Opened:
        return Opened("a", closed.n + 1)

    bus.send(Opened("a"))
    [dead] = drain(bus)
    assert (dead.subscription, dead.reason, numbers(listened)) == ("close", "failed", [*range(7)])
    assert "close -> job.closed -> reopen -> job.opened -> close -> job.closed." in dead.error

    ops.mending.retry(Selection())
    [dead] = drain(bus)
    assert numbers(listened) == [*range(13)]


def test_a_loop_through_a_batch_handler_ends_too(new_bus, drain):
    bus = new_bus(max_hops=4)

    @bus.handler
    def again(batch: list[Opened]) -> list[Opened]:
        return [Opened(each.job, each.n + 1) for each in batch]

    bus.send_many([Opened("a"), Opened("b")])
    assert [(each.state, each.message.n) for each in drain(bus)] == [("dead", 4)] * 2


def test_a_message_that_schedules_the_next_is_no_loop(new_bus, harness):
    bus = new_bus(max_hops=2)

    @bus.handler
    def tick(opened: Opened, ctx: Context) -> None:
        ctx.send(Opened("a", opened.n + 1), delay=60)

    with harness(bus) as test:
        bus.send(Opened("a"))
        test.advance(minutes=10.5)
        assert (test.dead, numbers(test.sent(Opened))) == ([], [*range(12)])


def test_the_count_crosses_a_broker(tmp_path):
    """Two stores, between which each message passes as a broker's headers and body."""
    left, right = Bus("left", max_hops=5), Bus("right", max_hops=5)

    @left.handler
    def close(opened: Opened) -> Closed:
        return Closed("a", opened.n + 1)

    @right.handler
    def reopen(closed: Closed) -> Opened:
        return Opened("a", closed.n + 1)

    leaving = {
        left: collect(left, "out", Envelope, on="job.closed"),
        right: collect(right, "out", Envelope, on="job.opened"),
    }
    message = Opened("a")
    for bus in [left, right] * 5:
        with closing(bus), Harness(bus, store=f"sqlite:///{tmp_path / bus.name}") as test:
            bus.send(message)
            test.drain()
            if dead := test.dead:
                break
        sent = leaving[bus].pop()
        headers = wire.headers_of(sent, "event", "ce_")
        native = {"datacontenttype": sent.content_type}
        message = wire.read(wire.Arrival(sent.channel, sent.body, headers, native, "broker")).envelope

    assert [each.message for each in dead] == [Closed("a", 5)]
    assert "reopen -> job.opened -> job.closed -> reopen -> job.opened" in dead[0].error


@pytest.mark.parametrize("count", ["-1", "x", "9" * 5000, "²", True])
def test_a_count_that_is_no_number_is_ignored(count):
    envelope = Envelope(id="1", channel="a", type="a", source="b", body=b"{}")
    outgoing = prepare(msgspec.structs.replace(envelope, headers={"postroadhops": count}), "shop", {})
    assert (outgoing.hops, outgoing.headers) == (0, None)


@pytest.mark.parametrize("limit", [0, None, 1.5, "5"])
def test_the_limit_is_checked(limit):
    with pytest.raises(DeclarationError, match="max_hops"):
        Bus("shop", max_hops=limit)
