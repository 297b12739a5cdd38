"""A chain whose last handler is blocked, and a cycle of two handlers with small backlogs."""

from postroad import Bus, Context
from tests.subscriptions.messages import Bill, Closed, Opened, Refund
from tests.support.markers import block_until, note

bus = Bus("shop")


@bus.handler
def upstream(opened: Opened, ctx: Context) -> None:
    ctx.send(Closed(opened.job, opened.n))  # no return annotation declares this send


@bus.handler(max_pending=10)
def downstream(closed: Closed) -> None:
    block_until("go")
    note("downstream", closed.n)


@bus.handler
def bystander(opened: Opened) -> None:
    note("bystander", opened.n)


@bus.handler(max_pending=2)
def ping(bill: Bill) -> list[Refund]:
    return [Refund(f"{bill.job}{side}", bill.n) for side in "lr"]


@bus.handler(max_pending=2)
def pong(refund: Refund) -> Bill | None:
    note("pong", refund.job)
    return Bill(refund.job, refund.n - 1) if refund.n else None
