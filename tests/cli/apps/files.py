"""Receives the records of sent files. With WITH_HOOKS set, it has an `on_send` hook too."""

import os
from dataclasses import dataclass

from postroad import Bus, Context, Envelope, command


@command("pay", key="account", id="payment", sensitive="pin")
@dataclass
class Pay:
    payment: str
    account: str
    cents: int
    pin: int = 0


@command("restock", key="item")
@dataclass
class Restock:
    item: str
    quantity: int


bus = Bus("shop")
seen = []


@bus.handler
def take(message: Pay | Restock) -> None:
    seen.append(message)


@bus.handler(on="raw.#")
def raw(envelope: Envelope) -> None:
    seen.append(envelope)


if os.environ.get("WITH_HOOKS"):
    refused = set()
    headers = []

    @bus.on_send
    def stamp(envelope):
        if envelope.key in refused:
            raise LookupError(f"no tenant\nfor {envelope.data}")
        return {"tenant": envelope.key, "region": "hook"}

    @bus.middleware
    def note_headers(ctx: Context):
        headers.append(dict(ctx.headers))
        yield
