"""The way to the store that every operation takes, and the subscriptions found there."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import msgspec

from postroad.core.errors import PostroadError, StoreError
from postroad.stores.protocol import Store
from postroad.stores.sql import Database, Queries, Session
from postroad.stores.subscriptions.registration import Declaration

QUERIES = Queries(__file__)

NO_HANDLER = "(no handler)"  # the name of subscription 0


class NoStore(StoreError):
    """No bus has used this store yet."""


class NotFound(PostroadError):
    """No such message, dead letter or subscription."""


class Refused(PostroadError):
    """The action is unclear or unsafe as asked, and was not taken."""


class Access:
    def __init__(self, store: Store, operator: str) -> None:
        self.store = store
        self._database: Database = vars(store)["database"]
        self.operator = operator
        self._is_there = False

    def _require_store(self) -> None:
        self._is_there = self._is_there or self.store.exists()
        if not self._is_there:
            raise NoStore(
                f"there is no store at {self.store.address}: name yours with --store or POSTROAD_STORE, "
                "or run the application first"
            )

    @contextmanager
    def reading(self) -> Iterator[Session]:
        self._require_store()
        if self.store.address.dialect == "sqlite":
            with self._database.reading() as sql:
                yield sql
        else:
            with (
                self._database.writing() as sql
            ):  # a transaction, to keep the settings from a pooler's others
                sql(QUERIES.follow_indexes)
                yield sql

    @contextmanager
    def writing(self) -> Iterator[Session]:
        self._require_store()
        with self._database.writing() as sql:
            yield sql
        self.store.hint()

    def absent_workers(self) -> list[int]:
        """Those that are on record and not alive, as when their supervisor went with them."""
        self._require_store()
        return self.store.presence.stalled_workers()


class Registered(msgspec.Struct):
    """A subscription as the store has it."""

    id: int
    bus: str
    name: str
    declaration: Declaration
    paused: bool
    concurrency: int | None
    rate: float | None
    concurrency_override: int | None
    rate_override: float | None

    @property
    def full_name(self) -> str:
        return f"{self.bus}/{self.name}"

    @property
    def topics(self) -> list[str]:
        return [route.topic for route in self.declaration.routes]


class Directory:
    def __init__(self, sql: Session) -> None:
        self.by_id = {
            id: Registered(id, bus, name, msgspec.json.decode(text, type=Declaration), bool(paused), *limits)
            for id, bus, name, text, paused, *limits in sql(QUERIES.subscriptions)
        }

    def __iter__(self) -> Iterator[Registered]:
        return iter(self.by_id.values())

    def name(self, id: int) -> str:
        if id in self.by_id:
            return self.by_id[id].name
        return "(ended)" if id else NO_HANDLER

    def bus(self, id: int) -> str:
        return self.by_id[id].bus if id in self.by_id else ""

    def find(self, name: str) -> Registered:
        """By its name, or as `bus/name`."""
        found = [each for each in self if name in (each.name, each.full_name)]
        if len(found) > 1:
            raise Refused(f"several buses have {name!r}: say {' or '.join(each.full_name for each in found)}")
        if not found:
            known = ", ".join(each.name for each in self) or "none yet"
            raise NotFound(f"there is no subscription {name!r}: the store has {known}")
        return found[0]

    def ids(self, name: str | None) -> list[int]:
        """That of the named subscription, or all of them."""
        if name is None:
            return [0, *self.by_id]
        return [0 if name == NO_HANDLER else self.find(name).id]


def now(sql: Session) -> float:
    return float(sql(QUERIES.now)[0][0])


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def optional_moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else moment(seconds)
