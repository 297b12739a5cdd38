"""300 subscriptions: a chain, a wide fan-out that all reports to one handler, and many that stand alone."""

from dataclasses import dataclass

from postroad import Bus, event


@event("steps.0")
@dataclass
class Step:
    pass


def step(message: Step) -> None:
    pass


bus = Bus("crowd")
for n in range(20):
    bus.handler(name=f"step_{n}", on=f"steps.{n}", to=f"steps.{n + 1}")(step)
for n in range(150):
    bus.handler(name=f"store_{n}", on=f"steps.{n % 3 + 1}", to="reports")(step)
bus.handler(name="report", on="reports")(step)
for n in range(129):
    bus.handler(name=f"a_subscription_with_a_long_name_{n}", on=f"alone.{n}")(step)
