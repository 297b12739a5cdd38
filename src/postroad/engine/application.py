"""A bus as the engine sees it, checked as a whole."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from postroad.brokers.share import Share
from postroad.core.contract import Contract
from postroad.core.headers import SendHooks
from postroad.core.messages import MessageType
from postroad.core.middleware import UserMiddleware
from postroad.core.namesakes import check_message_names, taken_types
from postroad.core.resources import Resource
from postroad.core.subscription import Subscription
from postroad.drivers.protocol import Connection
from postroad.engine.dependencies import Dependencies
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
    middleware: Mapping[str, Sequence[UserMiddleware]] = field(default_factory=dict)  # by subscription
    propagate: tuple[str, ...] = ()
    send_hooks: SendHooks | None = None

    def __post_init__(self) -> None:
        check_message_names(self.name, self.subscriptions)

    @cached_property
    def taken_types(self) -> dict[str, MessageType]:
        return taken_types(self.subscriptions)

    def registration(self, in_charge: bool) -> Registration:
        return Registration(self.name, self.retention, self.subscriptions, in_charge, self.propagate)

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
            self.dependencies(subscription)
            for declared in subscription.inputs.types.values():
                declared.check()
        return self.register(in_charge=True) or {}

    def dependencies(self, subscription: Subscription, replaced: Collection[Any] = ()) -> Dependencies:
        """`replaced` are the types of the resources that a test stands in for."""
        middleware = self.middleware.get(subscription.name, ())
        return Dependencies(subscription, middleware, self.resources, self.store.address, replaced)
