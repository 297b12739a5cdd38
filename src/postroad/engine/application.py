"""A bus as the engine sees it, checked as a whole."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from postroad.brokers.share import Share
from postroad.core.context import Context
from postroad.core.contract import Contract
from postroad.core.errors import DeclarationError
from postroad.core.functions import Function
from postroad.core.namesakes import check_message_names
from postroad.core.resources import Resource
from postroad.core.subscription import Subscription
from postroad.drivers import catalogue
from postroad.drivers.protocol import Connection
from postroad.stores import contracts, shares
from postroad.stores.detours import keeping_detours
from postroad.stores.protocol import Store
from postroad.stores.registry import Registration
from postroad.stores.sensitive_fields import register_sensitive_fields
from postroad.stores.sql import Session

if TYPE_CHECKING:
    from postroad.engine.intake import Intake

MAX_HOPS = 1000
SEND_TIMEOUT = 30.0

_FITTING = {
    "sqlite": "sqlite3.Connection",
    "postgresql": "psycopg.Connection, psycopg.AsyncConnection, asyncpg.Connection",
}


class Source(Protocol):
    """Brings messages in from outside. Every worker runs `serve` on a thread, until `intake.stop` is set."""

    @property
    def name(self) -> str: ...

    def serve(self, intake: "Intake") -> None: ...


@dataclass(frozen=True)
class Application:
    name: str
    store: Store
    retention: float
    subscriptions: Sequence[Subscription]
    resources: Mapping[Any, Resource]
    sources: Sequence[Source] = ()
    contract: Callable[[], Contract] | None = field(default=None, kw_only=True)
    max_hops: int = MAX_HOPS
    send_timeout: float = SEND_TIMEOUT
    share: Share | None = None

    def __post_init__(self) -> None:
        check_message_names(self.name, self.subscriptions)

    def registration(self, in_charge: bool) -> Registration:
        return Registration(self.name, self.retention, self.subscriptions, in_charge)

    def register(self, *, in_charge: bool, tx: Connection | None = None) -> dict[str, int] | None:
        """Migrate the store, and return the subscriptions' ids, or None if they are only as sure as `tx`."""
        registration = self.registration(in_charge)

        def set_up(sql: Session, lock: Callable[[], None]) -> None:
            if self.share or in_charge:  # a mere sender needs no broker's URL
                shares.record(sql, lock, self.name, str(self.share) if self.share else None)
            keeping_detours(registration)(sql, lock)
            register_sensitive_fields(sql, lock)
            if self.contract:
                contracts.record(sql, lock, self.name, self.contract, in_charge)

        return registration.ids if self.store.prepare(set_up, tx) else None

    def start(self) -> dict[str, int]:
        """Check that every handler can run, then register as the process in charge of them."""
        for subscription in self.subscriptions:
            subscription.prepare()
            self.db_class(subscription)
            for declared in subscription.inputs.types.values():
                declared.check()
            for function in subscription.functions:
                self._check_parameters(function)
        return self.register(in_charge=True) or {}

    def _check_parameters(self, function: Function) -> None:
        for name, wanted in function.injected.items():
            is_filled = wanted is Context or wanted in self.resources or catalogue.db_class(wanted)
            if not is_filled and name not in function.optional:
                raise DeclarationError(
                    f"{function.name}: nothing provides `{name}`, a {getattr(wanted, '__name__', wanted)}. "
                    "Write a function that returns one, and mark it with @bus.resource"
                )

    def db_annotations(self, subscription: Subscription) -> dict[Any, type]:
        """The annotations by which its functions ask for `db`. A resource of such a type is not `db`."""
        return {
            wanted: cls
            for function in subscription.functions
            for wanted in function.injected.values()
            if wanted not in self.resources and (cls := catalogue.db_class(wanted))
        }

    def db_class(self, subscription: Subscription) -> type | None:
        annotations = self.db_annotations(subscription)
        classes = set(annotations.values())
        if len(classes) > 1:
            raise DeclarationError(
                f"{subscription.name} asks for two kinds of `db`, and a commit has only one"
            )
        for cls in classes:
            for function in subscription.functions:
                if not annotations.keys().isdisjoint(function.injected.values()):
                    self._check_db(function, cls)
        return next(iter(classes), None)

    def _check_db(self, function: Function, cls: type) -> None:
        driver, dialect = catalogue.driver_for(cls), self.store.address.dialect
        asked = f"{function.name} takes a {cls.__module__.partition('.')[0]}.{cls.__name__}"
        if driver.dialect not in (None, dialect):
            raise DeclarationError(
                f"{asked}, but the store is {self.store.address}: take a {_FITTING[dialect]} or a "
                f"SQLAlchemy Session, or set POSTROAD_STORE to a {driver.dialect}:// URL"
            )
        if driver.is_async and not function.is_async:
            raise DeclarationError(f"{asked}, which must be awaited: declare it with `async def`")
        if driver is catalogue.DJANGO and function.is_async:
            raise DeclarationError(
                f"{asked}, and Django has no async transactions: declare it with plain `def`"
            )
