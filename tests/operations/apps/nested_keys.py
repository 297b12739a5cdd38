"""A key, an id and a tenant that are dotted paths."""

from dataclasses import dataclass

from postroad import Bus, Reject, command


@dataclass
class Invoice:
    number: int
    account: str
    company: str


@command("collect", key="invoice.account", id="invoice.number", tenant="invoice.company")
@dataclass
class Collect:
    invoice: Invoice | None = None


bus = Bus("b")


@bus.handler
def collect(message: Collect) -> None:
    raise Reject("closed")
