from dataclasses import dataclass
from typing import Literal

import msgspec
import pytest

from postroad import Context, DeclarationError, Envelope, Retry, command


@command("routing.parcel", key="customer")
@dataclass
class Parcel:
    customer: str
    grams: int


@command("routing.payment", id="number")
@dataclass
class Payment:
    number: str


def collect(bus, *channels):
    seen = []

    @bus.handler(on=channels)
    def collect(envelope: Envelope) -> None:
        seen.append(envelope)

    return seen


def test_a_routed_message_is_unchanged_but_for_its_channel(bus, start):
    before = []

    @bus.router
    async def by_weight(parcel: Parcel, ctx: Context) -> Literal["post.light", "post.heavy"]:
        before.append(msgspec.structs.replace(ctx.envelope, headers={**ctx.headers, "postroadhops": "1"}))
        return "post.light" if parcel.grams < 100 else "post.heavy"

    after = collect(bus, "post.light", "post.heavy")
    test = start()
    bus.send(Parcel("ann", 5), id="p1", headers={"tenant": "x", "n": 1}, expires=60, correlation_id="c")
    bus.send(Parcel("ann", 500), correlation_id="d")
    test.drain()

    assert [each.channel for each in after] == ["post.light", "post.heavy"]
    assert [msgspec.structs.replace(each, channel="routing.parcel") for each in after] == before
    assert bus.subscriptions["by_weight"].emits() == ["post.light", "post.heavy"]


@pytest.mark.parametrize(
    ("choice", "error"),
    [(None, "no route matches"), (7, "no channel"), ("a b", "no channel"), ("routing.parcel", "for ever")],
)
def test_no_usable_route_is_a_dead_letter_that_holds_its_key(bus, start, choice, error):
    @bus.router
    def route(parcel: Parcel) -> str | None:
        return choice if parcel.grams == 1 else "post"

    test = start()
    bus.send_many([Parcel("ann", 1), Parcel("ann", 2), Parcel("bob", 3)])
    test.drain()

    [dead] = test.dead
    assert error in dead.error
    assert test.sent(Parcel, to="post") == [Parcel("bob", 3)]


def test_no_match_goes_to_the_default_and_an_unknown_type_waits_for_its_handler(bus, start):
    @bus.router(on="anything", default="by.hand")
    def route(envelope: Envelope) -> None: ...

    test = start()
    bus.send(
        Envelope(id="1", channel="anything", type="foreign", source="x", body=b"\xff", content_type=None)
    )
    test.drain()

    assert [(each.channel, each.message) for each in test.waiting] == [("by.hand", b"\xff")]


def test_copies_that_meet_again_are_not_duplicates(bus, start):
    @bus.recipient_list
    def fan_out(parcel: Parcel) -> list[str]:
        return ["north", "south", "north"]

    @bus.router(on=["north", "south"])
    def onward(parcel: Parcel) -> str:
        return "depot"

    seen = collect(bus, "depot")
    test = start()
    bus.send(Parcel("ann", 1), id="p1")
    bus.send(Parcel("ann", 1), id="p1")
    test.drain()

    assert [each.id for each in seen] == ["p1", "p1"]


def test_a_business_id_holds_whichever_way_it_came(bus, start):
    @bus.router(on=["by.file", "by.http"])
    def onward(payment: Payment) -> str:
        return "routing.payment"

    seen = collect(bus, "routing.payment")
    test = start()
    for channel in ("by.file", "by.http", None):
        bus.send(Payment("p1"), to=channel)
    test.drain()

    assert len(seen) == 1


def test_a_filter_passes_diverts_and_never_drops_by_accident(bus, start):
    @bus.filter(to="big", otherwise="small")
    def is_big(parcel: Parcel) -> bool:
        return None if parcel.grams == 0 else parcel.grams > 100

    test = start()
    bus.send_many([Parcel("a", 500), Parcel("b", 5), Parcel("c", 0)])
    test.drain()

    assert test.sent(Parcel, to="big") == [Parcel("a", 500)]
    assert test.sent(Parcel, to="small") == [Parcel("b", 5)]
    assert [each.message for each in test.dead] == [Parcel("c", 0)]


def test_a_failing_tap_never_touches_the_main_flow(bus, start):
    handled = []

    @bus.wire_tap(on="routing.#", retry=Retry(attempts=1))
    def audit(envelope: Envelope) -> None:
        raise OSError

    @bus.handler
    def ship(parcel: Parcel) -> None:
        handled.append(parcel.grams)

    test = start(raise_errors=False)
    bus.send_many([Parcel("ann", 1), Parcel("ann", 2)], reply_to="replies")
    test.drain()

    assert handled == [1, 2]
    assert {each.subscription for each in test.dead + test.waiting} == {"audit"}


def test_a_tapped_command_still_waits_for_its_handler(bus, start):
    seen = []

    @bus.wire_tap
    def audit(parcel: Parcel) -> None:
        seen.append(parcel)

    test = start()
    bus.send(Parcel("ann", 1))
    test.drain()

    assert seen == [each.message for each in test.waiting] == [Parcel("ann", 1)]


def test_wrong_declarations_name_the_remedy(bus):
    def one(parcel: Parcel) -> bool: ...

    def many(parcels: list[Parcel]) -> str: ...

    for declare, remedy in [
        (lambda: bus.filter()(one), "to="),
        (lambda: bus.router(to="x")(one), "default="),
        (lambda: bus.router(default="a b")(one), "no channel name"),
        (lambda: bus.router(many), "not a list"),
        (lambda: bus.router("x"), "is no function"),
        (lambda: bus.handler("x"), "is no function"),
        (lambda: bus.wire_tap(max_pending=1)(one), "stop senders"),
    ]:
        with pytest.raises(DeclarationError, match=remedy):
            declare()
