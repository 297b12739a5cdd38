"""Buses with many subscriptions."""

from benchmarks.apps.payments import PaymentApplied
from postroad import Bus, Envelope


def do_nothing(applied: PaymentApplied) -> None:
    pass


def ignore(envelope: Envelope) -> None:
    pass


def with_subscribers(matching: int, others: int = 0) -> Bus:
    bus = Bus("subscribers")
    for number in range(matching):
        bus.handler(do_nothing, name=f"matching_{number}")
    for number in range(others):
        topic = [f"other.{number}", f"payments.*.{number}", f"#.other{number}"][number % 3]
        bus.handler(ignore, name=f"other_{number}", on=topic)
    return bus


one, ten, fifty = with_subscribers(1), with_subscribers(10), with_subscribers(50)
among_a_hundred = with_subscribers(1, others=100)
