from dataclasses import dataclass

from postroad import command, document, event


@command("time.remind", key="user")
@dataclass
class Remind:
    user: int
    text: str = ""


@event("time.booked", key="user")
@dataclass
class Booked:
    user: int
    step: str = ""


@command("time.order", key="order")
@dataclass
class Order:
    order: str
    lines: int = 0


@command("time.work")
@dataclass
class Work:
    number: int


@document("time.worked")
@dataclass
class Worked:
    number: int


@command("time.undo")
@dataclass
class Undo:
    number: int = 0


@event("time.paid", key="order")
@dataclass
class Paid:
    order: str
    amount: int = 0


@event("time.shipped")
@dataclass
class Shipped:
    order: str
    total: int = 0
