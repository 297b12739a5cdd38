"""One of each thing that can be stuck. What the handlers do is appended to the file `done`."""

from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Context, Group, Process, RetryAfter, Wait, Workflow, command, event, step

HOUR = 3600
HERE = Path(__file__).parent
bus = Bus("shop", propagate=["region"])


def note(*words):
    with open(HERE / "done", "a") as file:
        print(*words, file=file)


def done():
    return (HERE / "done").read_text().splitlines() if (HERE / "done").exists() else []


def stock(item):
    (HERE / f"stock-{item}").touch()


@event("items.listed", key="item")
@dataclass
class Listed:
    item: str


@command("orders.place", key="customer", id="number")
@dataclass
class Place:
    number: str
    customer: str
    item: str


@bus.handler
def list_item(listed: Listed) -> None:
    stock(listed.item)


@bus.handler
def place(order: Place) -> None:
    if not (HERE / f"stock-{order.item}").exists():
        raise RetryAfter(HOUR) if order.item == "flaky" else Wait(Listed, order.item, timeout=HOUR)
    note("placed", order.number)


@command("nobody.takes", key="name")
@dataclass
class Unwanted:
    name: str


@event("parcels.packed", key="order")
@dataclass
class Packed:
    order: str
    number: int


@event("parcels.loaded")
@dataclass
class Loaded:
    order: str


@bus.aggregator(by="order", size=3, number="number", timeout=HOUR)
def load(group: Group[Packed]) -> Loaded:
    note("loaded", group.key, [each.number for each in group])
    return Loaded(group.key)


@event("accounts.posted", key="account")
@dataclass
class Posted:
    account: int
    number: int


@bus.resequencer(by="account", number="number", timeout=HOUR)
def book(posted: Posted) -> None:
    note("booked", posted.account, posted.number)


@command("sales.open", key="order")
@dataclass
class Open:
    order: str


@event("sales.paid", key="order")
@dataclass
class Paid:
    order: str


@command("stock.reserve", key="order")
@dataclass
class Reserve:
    order: str


@command("stock.release", key="order")
@dataclass
class Release:
    order: str


@bus.handler
def release(command: Release, ctx: Context) -> None:
    note("released", command.order, ctx.headers.get("region"))


@bus.process(by="order", on_late="restart")
@dataclass
class Sale:
    @step(starts=True)
    def begin(self, opened: Open, process: Process) -> None:
        process.request(Reserve(opened.order))
        process.on_abort(Release(opened.order))
        process.set_timer(self.remind, HOUR)

    @step(finishes=True)
    def paid(self, paid: Paid) -> None:
        note("paid", paid.order)

    @step(timer=True)
    def remind(self, process: Process) -> None:
        note("reminded", process.key)
        process.set_timer(self.remind, HOUR)


@command("trips.plan", key="trip")
@dataclass
class Plan:
    trip: str


@event("trips.approved", key="trip")
@dataclass
class Approved:
    trip: str


@event("trips.rated", key="trip")
@dataclass
class Rated:
    trip: str


@bus.workflow(by="trip", on_late="restart")
async def travel(plan: Plan, flow: Workflow) -> None:
    try:
        await flow.receive(Approved, timeout=HOUR)
        await flow.gather([Release(f"{plan.trip} early"), Reserve(plan.trip)])
        await flow.receive(Rated)
    except TimeoutError:
        flow.send(Release(f"{plan.trip} unapproved"))
    except BaseException:
        flow.send(Release(plan.trip))
        raise
