"""What the runs of one claim have in common."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from postroad.core.address import Address
from postroad.core.handlers.options import Options
from postroad.core.messages.headers import SendHooks
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.types import MessageType
from postroad.core.runs.settlement import Withdrawal
from postroad.core.runs.state import BatchState

Result = TypeVar("Result")

# A withdrawn message has been cancelled, replaced or erased, or has expired. Any other had its turn.
Ending: TypeAlias = Literal["pending", "withdrawn", "had its turn"]


class Scheduler(Protocol):
    """Puts each of a run's functions where it belongs: async ones on the event loop, and no others."""

    is_async: bool  # whether the run itself is a task on the event loop

    def call_sync(self, function: Callable[[], Result]) -> Awaitable[Result]: ...

    def call_async(self, awaitable: Awaitable[Result]) -> Awaitable[Result]: ...


class Unstored(Protocol):
    """What the earlier runs of a claim have asked for, and the store does not have yet."""

    @property
    def is_settling(self) -> bool:
        """Whether some of it is on its way to the store."""

    def retain(self, is_wanted: Callable[[Outgoing], bool]) -> list[Outgoing]:
        """Return the wanted messages, and keep them from the store until the current run has ended."""

    def withdrawals(self) -> list[Withdrawal]:
        """What those runs will withdraw of the stored messages."""


@dataclass(slots=True)
class Scope:
    bus: str
    store: Address
    retention: float
    options: Options  # the subscription's
    subscription_id: int
    first_name: tuple[str, str]  # its bus and name before any renaming
    taken_types: Mapping[str, MessageType]  # by name, all that the bus has handlers for
    propagate: tuple[str, ...]
    send_hooks: SendHooks | None
    now: Callable[[], float]  # the store's time
    provided: dict[Any, object]  # resources and `db`, by type
    state: BatchState
    scheduler: Scheduler
    unstored: Unstored
    has_unfinished_effects: Callable[[int], Awaitable[bool]]  # see `Conversations`
    has_cancelled_runs: Callable[[str], Awaitable[bool]]  # likewise
    ending: Callable[[int], Awaitable[Ending]]  # of one of this subscription's messages
    db: object = None
    has_cancelled_in_db: bool = False
