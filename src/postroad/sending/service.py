"""A bus as those who send through it see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from postroad.core.messages.headers import SendHooks
from postroad.core.messages.name_conflicts import check_message_names
from postroad.core.messages.types import MessageType
from postroad.core.subscriptions.contract import Contract
from postroad.core.subscriptions.subscription import Subscription
from postroad.drivers.protocol import Connection
from postroad.sending.polling import Polling
from postroad.stores.protocol import Store
from postroad.stores.subscriptions.registry import DeclaredService


@dataclass(frozen=True, kw_only=True)
class Service:
    """A snapshot of the bus's declarations. `worker.application.Application` adds what running them takes."""

    name: str
    store: Store
    retention: float
    subscriptions: Sequence[Subscription]
    contract: Callable[[], Contract] | None
    shard: str | None  # as in `1/4`
    propagate: tuple[str, ...]
    send_hooks: SendHooks | None
    send_timeout: float
    polling: Polling

    def __post_init__(self) -> None:
        check_message_names(self.name, (each for one in self.subscriptions for each in one.message_types()))

    @cached_property
    def taken_types(self) -> dict[str, MessageType]:
        """By name, the types that it has handlers for."""
        return {name: each for one in self.subscriptions for name, each in one.inputs.types.items()}

    @property
    def declared(self) -> DeclaredService:
        return DeclaredService(
            self.name, self.retention, self.subscriptions, self.propagate, self.shard, self.contract
        )

    def register(self, *, runs_handlers: bool, tx: Connection | None = None) -> dict[str, int] | None:
        """See `Registry.register`."""
        return self.store.registry.register(self.declared, runs_handlers=runs_handlers, tx=tx)
