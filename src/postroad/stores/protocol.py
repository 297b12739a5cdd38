"""What a store does. The conformance suite in the tests holds every store to it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from threading import Event
from typing import Any

import msgspec

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.core.handlers.options import Isolation
from postroad.core.limits import MAX_BODY
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.delivery import Delivery
from postroad.core.runs.settlement import Settlement
from postroad.core.runs.state import StateRow
from postroad.drivers.protocol import Awaited, Connection, HandlerConnection
from postroad.stores.log.pruning import Pruning
from postroad.stores.log.reading import Log
from postroad.stores.pool import Slots
from postroad.stores.presence import Presence
from postroad.stores.queues.alerts import Alerts
from postroad.stores.queues.backlog import Backlog
from postroad.stores.queues.backlog_jobs import BacklogJobs
from postroad.stores.queues.backpressure import Backpressure
from postroad.stores.queues.lag import Lag
from postroad.stores.queues.workers import Workers
from postroad.stores.sql import Database, Setup
from postroad.stores.subscriptions.registry import Registry
from postroad.stores.subscriptions.relays import Relays

LOOKAHEAD = 5000  # blocked messages that one claim may pass over
MAX_BATCH = 1000  # messages in one claim, or one batch from a broker
MAX_CLAIM_BYTES = 8 * 1024 * 1024  # unless one body alone is larger
RATE_BURST = 0.05  # seconds of unused rate that may be caught up on


class Accepted(msgspec.Struct):
    """Which of the messages sent were not new, by their index."""

    repeats: list[int] = []
    conflicts: list[int] = []
    any_limit: bool = False  # whether any subscription in the store has a `max_pending`

    def extend(self, later: "Accepted", offset: int) -> None:
        self.repeats += [offset + index for index in later.repeats]
        self.conflicts += [offset + index for index in later.conflicts]
        self.any_limit = later.any_limit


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
    """The port through which everything else reaches the database.

    Sending, claiming and settling are its own methods, which each database implements in its own way.
    The other operations are grouped by concern in its attributes, and their SQL serves both databases.
    All are safe across threads, and raise `StoreUnavailable` for a transient error.
    """

    has_one_writer: bool  # whether an open transaction keeps all others from writing
    unpooled_connections: int  # how many a worker may open beside those in `slots`

    def __init__(self, address: Address, database: Database, presence: Presence) -> None:
        self.address = address
        self.presence = presence
        self.registry = Registry(database, self._prepare)
        self.relays = Relays(database)
        self.log = Log(database)
        self.pruning = Pruning(database)
        self.backlog = Backlog(database)
        self.backlog_jobs = BacklogJobs(database, self.hint)
        self.backpressure = Backpressure(database)
        self.lag = Lag(database)
        self.alerts = Alerts(database)
        self.workers = Workers(database, presence)

    @property
    @abstractmethod
    def slots(self) -> Slots:
        """This process's connections to the store."""

    @abstractmethod
    def limit_idle_transactions(self, seconds: float) -> None:
        """Have a server end this process's own idle transactions, so that it cannot freeze with locks."""

    @abstractmethod
    def _prepare(self, setup: Setup, tx: Connection | None) -> bool:
        """Migrate, then run `setup`. Returns False if that had to be done in `tx`, and may be rolled back."""

    def migrate(self) -> None:
        """Create the store, or bring it to this version's format."""
        self._prepare(lambda sql, lock: None, None)

    @abstractmethod
    def exists(self) -> bool:
        """Whether the store is there, in this version's format. Asking creates and changes nothing."""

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
    def is_transient(self, error: BaseException) -> bool:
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
