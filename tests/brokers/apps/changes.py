"""Follows two tables through Debezium: `on` is its default form, and `off` has no schemas."""

import os
from dataclasses import asdict, dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec

from postroad import Retry, Topic, event
from postroad.codecs import Change, Debezium
from tests.brokers.apps.common import new_bus, record
from tests.support.database import connection_type
from tests.support.markers import first_time

NS = os.environ["NAMESPACE"]
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()
LARGE = ("bio", "photo", "nicknames", "scores", "devices", "extra")
SCALES = {"balance": 2, "seen": 6, "rounded": 3, "wakes": 6, "trial": 6}


@dataclass
class Customer:
    id: int
    name: str
    balance: Decimal
    ratio: Decimal
    born: date
    seen: datetime
    rounded: datetime
    joined: datetime
    wakes: time
    trial: timedelta
    token: UUID
    bio: str | None = None
    photo: bytes | None = None
    nicknames: list[str] | None = None
    scores: list[int] | None = None
    devices: list[UUID] | None = None
    extra: dict[str, str] | None = None


@dataclass
class Tag:
    id: int


def follow(form, codec):
    @event(f"{NS}.{form}.customers", codec=codec)
    class CustomerChange(Change[Customer]): ...

    @event(f"{NS}.{form}.tags", codec=Debezium())
    class TagChange(Change[Tag]): ...

    bus.bind(CustomerChange, Topic(f"{NS}{form}.public.customer"), direction="in")
    bus.bind(TagChange, Topic(f"{NS}{form}.public.tag"), direction="in", key=lambda raw: "tags")

    @bus.handler(name=f"mirror_{form}", retry=Retry(attempts=2, delay=0.5))
    def mirror(change: CustomerChange | TagChange, db: Db):
        id = change.after.id if change.after else change.before.get("id")
        table = change.source["table"]
        if change.op == "insert" and first_time(f"failed {form} {table} {id}"):
            raise ConnectionError  # Whatever follows would overtake it, if it could.
        key = f"{form} {table}" if table == "tag" else f"{form} {id}"
        shown = msgspec.structs.replace(change, after=change.after and asdict(change.after))
        record(db, key, msgspec.json.encode(shown).decode())


follow("on", Debezium(toast=LARGE))
follow("off", Debezium(toast=LARGE, scales=SCALES))
