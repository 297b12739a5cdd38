"""What a store does. The conformance suite in the tests holds every store to it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from threading import Event
from typing import Any

import msgspec

from postroad.core.address import Address
from postroad.core.delivery import Delivery
from postroad.core.errors import StoreError
from postroad.core.limits import MAX_BODY
from postroad.core.options import Isolation
from postroad.core.outgoing import Outgoing
from postroad.core.settlement import Settlement
from postroad.core.state import StateRow
from postroad.drivers.protocol import Awaited, Connection, HandlerConnection
from postroad.stores.pool import Slots
from postroad.stores.sql import Session

LEASE = 7.0  # seconds of silence after which a worker's claims are taken over
LOOKAHEAD = 5000  # blocked messages that one claim may pass over
MAX_BATCH = 1000  # messages in one claim, or one batch from a broker
MAX_CLAIM_BYTES = 8 * 1024 * 1024  # unless one body alone is larger
RATE_BURST = 0.05  # seconds of unused rate that may be caught up on

Setup = Callable[[Session, Callable[[], None]], None]


class Accepted(msgspec.Struct):
    """Which of the messages sent were not new, by their index."""

    repeats: list[int] = []
    conflicts: list[int] = []
    any_limit: bool = False  # whether any subscription in the store has a `max_pending`

    def extend(self, later: "Accepted", offset: int) -> None:
        self.repeats += [offset + index for index in later.repeats]
        self.conflicts += [offset + index for index in later.conflicts]
        self.any_limit = later.any_limit


class Presence(ABC):
    """Knows which workers are alive."""

    @abstractmethod
    def join(self, worker: int, bus: str, pid: int) -> None:
        """Called in the worker's own process, before its first claim."""

    @abstractmethod
    def vouch(self, bus: str, pids: dict[int, int]) -> None:
        """Called every second by a supervisor, with the process id of each live worker."""

    @abstractmethod
    def absent(self) -> list[int]:
        """Workers that are registered or hold claims, and are not alive."""

    @abstractmethod
    def expel(self, worker: int, claim: int | None = None) -> None:
        """End whatever transaction the worker has open, or only that of one of its claims."""


class Transaction(ABC):
    """The transactions that one claim's handlers run in, one after another, on one connection."""

    is_open = False

    @abstractmethod
    async def begin_run(self) -> None:
        """Called before each run. It begins a transaction, unless one is open."""

    @property
    def is_pristine(self) -> bool:
        """Whether a further run could share the transaction without being able to tell."""
        return False

    async def undo_run(self) -> bool:
        """Undo the last run alone. Returns False if that takes a rollback of all."""
        return False

    @abstractmethod
    async def commit(self, settlement: Settlement, begins_next: bool) -> None:
        """Settle and commit, or raise and await a `rollback`. Raises `ClaimLost` if any claim has gone.

        `begins_next` says that another run follows at once, so it may leave a new transaction open.
        """

    @abstractmethod
    async def rollback(self) -> None: ...

    @abstractmethod
    async def discard(self, blocking: Callable[..., Awaitable[Any]]) -> None:
        """End the transaction of a connection that may not answer. `blocking` makes a blocking call."""

    @abstractmethod
    def abort(self) -> None:
        """End the transaction from another thread, so that a stuck handler keeps no locks."""


class Store(ABC):
    """A method raises `StoreUnavailable` for trouble that may pass. All are safe across threads."""

    address: Address
    presence: Presence
    has_one_writer: bool  # whether an open transaction keeps all others from writing
    unpooled_connections: int  # how many a worker may open beside those in `slots`
    # Set in supervisors and workers. A server ends their own transactions after so many idle seconds,
    # so that one which is frozen or cut off cannot keep rows locked.
    idle_limit: float | None = None
    # Set by a test harness, which has no workers running. While a caller waits for so many seconds, it
    # does their part, and yields whenever something may have changed.
    stand_in: Callable[[float], Iterable[None]] | None = None

    @property
    @abstractmethod
    def slots(self) -> Slots:
        """This process's connections to the store."""

    @abstractmethod
    def prepare(self, setup: Setup, tx: Connection | None = None) -> bool:
        """Migrate, then run `setup`, which calls its second argument before it writes.

        Returns False if this had to be done inside `tx`, and so may yet be rolled back.
        """

    @abstractmethod
    def exists(self) -> bool:
        """Whether the store is there, in this version's format. Asking creates and changes nothing."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Session]: ...

    @abstractmethod
    def writing(self) -> AbstractContextManager[Session]:
        """A durable transaction."""

    @abstractmethod
    def append(self, chunks: Iterable[Sequence[Outgoing]]) -> Accepted:
        """Store messages in one transaction of the store's own."""

    @abstractmethod
    async def check(self, tx: Connection) -> None:
        """Refuse a connection to any other database, leaving its transaction usable."""

    @abstractmethod
    async def enqueue(
        self, tx: Connection, messages: Sequence[Outgoing], newest_subscription: int = 0
    ) -> Accepted:
        """Store messages in someone else's transaction, which must be able to see that subscription."""

    @abstractmethod
    def as_one(self, tx: Connection) -> AbstractAsyncContextManager[None]:
        """Makes several calls of `enqueue` all or nothing, even on a connection in autocommit."""

    @abstractmethod
    def with_work(self, subscriptions: Sequence[int]) -> list[int]:
        """Those on which a claim would have something to do. Cheap enough to poll."""

    @abstractmethod
    def claim(
        self,
        subscription: int,
        worker: int,
        token: int,
        lanes: int,
        size: int,
        looks_ahead: bool = True,
        max_bytes: int = MAX_CLAIM_BYTES,
        max_body: int = MAX_BODY,
    ) -> list[Delivery]:
        """Commit a claim on the oldest messages whose keys are free, and return them in order.

        They form up to `lanes` batches of about `size`, with tokens from `token` up. A key is in one
        batch only, and a message that was in a crash is claimed by itself. Unless it `looks_ahead`,
        a claim may look at the head of the line alone, and leave blocked messages ready. The bodies
        have `max_bytes` in all, unless the first alone has more. It stops at one above `max_body`.
        """

    @abstractmethod
    def read_state(self, subscription: int, wanted: Sequence[tuple[str, str | None]]) -> list[StateRow]: ...

    @abstractmethod
    def transaction(
        self, db: HandlerConnection, worker: int, claim: int, isolation: Isolation | None
    ) -> Transaction: ...

    @abstractmethod
    def commit(self, settlements: Sequence[Settlement]) -> None:
        """Settle in one transaction of the store's own. Raises `ClaimLost` if any claim has gone."""

    def owes_no_answer(self, awaited: Awaited, worker: int, claim: int) -> bool:
        """Whether a claim's connection waits for a server that is known not to be at work for it."""
        return False

    @abstractmethod
    def is_trouble(self, error: BaseException) -> bool:
        """Whether an error in a handler's transaction is the database's doing, such as a deadlock."""

    @abstractmethod
    def hint(self, is_committed: bool = True) -> None:
        """Tell listeners that there may be work, or soon will be. It never fails, as they poll too."""

    @abstractmethod
    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        """Call `wake` at each hint, until `stop` is set."""

    @abstractmethod
    def tidy(self) -> None:
        """Keep claims fast. Called every few seconds."""

    @abstractmethod
    def close(self) -> None:
        """Close idle connections. The store opens new ones if it is used again."""

    def pending_migrations(self, version: int, migrations: list[str]) -> list[str]:
        if version > len(migrations):
            raise StoreError(
                f"the store at {self.address} has format {version}, and this version of Postroad knows "
                f"only {len(migrations)}: upgrade Postroad"
            )
        return migrations[version:]

    def foreign_transaction(self) -> StoreError:
        return StoreError(
            f"the connection belongs to another database than the store, {self.address}, so one commit "
            "cannot cover both: point the bus and the connection at the same database"
        )
