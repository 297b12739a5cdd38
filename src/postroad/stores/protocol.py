"""The interface of a store. The conformance tests check every implementation against it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from threading import Event
from typing import Any, Literal, NamedTuple

import msgspec

from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.core.handlers.options import Isolation
from postroad.core.limits import MAX_BODY
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.types import Kind
from postroad.core.runs.settlement import Settlement, Withdrawal
from postroad.core.runs.state import StateRow
from postroad.drivers.protocol import Connection, HandlerConnection, PendingResponse
from postroad.stores.admin.access import Admin
from postroad.stores.log.conversations import Conversations, Updating
from postroad.stores.log.key_aliases import KeyAliases
from postroad.stores.log.pruning import Pruning
from postroad.stores.log.reading import Log
from postroad.stores.pool import Slots
from postroad.stores.presence import Presence
from postroad.stores.queues import scheduling
from postroad.stores.queues.alerts import Alerts
from postroad.stores.queues.backlog import Backlog
from postroad.stores.queues.backlog_jobs import BacklogJobs
from postroad.stores.queues.backpressure import Backpressure
from postroad.stores.queues.broker_replays import BrokerReplays
from postroad.stores.queues.lag import Lag
from postroad.stores.queues.source_locks import SourceLocks
from postroad.stores.queues.workers import Workers
from postroad.stores.sql import Database, Setup
from postroad.stores.subscriptions.brokers import Brokers
from postroad.stores.subscriptions.detours import Detours
from postroad.stores.subscriptions.registry import Registry
from postroad.stores.subscriptions.relays import Relays
from postroad.stores.subscriptions.schedules import Schedules

MAX_BATCH = 1000  # messages in one claim, or one batch from a broker
MAX_CLAIM_BYTES = 8 * 1024 * 1024  # of bodies in one claim, unless the first alone is larger
DRAIN_TIMEOUT = 5.0  # seconds that a migration gives running handlers to finish


class Grant(NamedTuple):
    kind: Literal["app", "sender", "monitor"]
    role: str


class Accepted(msgspec.Struct):
    """The indexes of the sent messages that were duplicates (`repeats`) or conflicts."""

    repeats: list[int] = []
    conflicts: list[int] = []
    any_limit: bool = False  # whether any subscription in the store has a `max_pending`

    def extend(self, later: "Accepted", offset: int) -> None:
        self.repeats += [offset + index for index in later.repeats]
        self.conflicts += [offset + index for index in later.conflicts]
        self.any_limit = later.any_limit


class ClaimRequest(NamedTuple):
    """The arguments of `Store.claim`."""

    worker: int
    token: int
    batches: int
    size: int
    looks_ahead: bool
    max_bytes: int
    max_body: int
    max_subqueues: int


class SentMessage(NamedTuple):
    """What it takes to choose among the messages with one id, and to answer one."""

    number: int
    id: str
    channel: str
    type: str
    kind: Kind
    source: str
    scope: str
    key: str | None
    version: int
    headers: str | None
    correlation_id: str | None
    hops: int
    tenant: str | None
    priority: int

    def as_delivery(self) -> Delivery:
        shared = {name: value for name, value in self._asdict().items() if name in Delivery.__struct_fields__}
        return Delivery.partial(
            message=self.number, message_key=self.key, encoded_headers=self.headers, **shared
        )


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
        """Undo only the last run. Returns False if the whole transaction must be rolled back instead."""
        return False

    @abstractmethod
    async def commit(self, settlement: Settlement, begins_next: bool) -> None:
        """Settle and commit. After an error, such as `ClaimLost`, the caller must call `rollback`.

        `begins_next` says that another run follows at once, so a new transaction may be left open.
        """

    @abstractmethod
    async def rollback(self) -> None: ...

    @abstractmethod
    async def discard(self, blocking: Callable[..., Awaitable[Any]]) -> None:
        """End the transaction of an unresponsive connection. Blocking calls go through `blocking`."""

    @abstractmethod
    def abort(self) -> None:
        """End the transaction from another thread, so that a stuck handler keeps no locks."""


class Store(ABC):
    """The port through which everything else reaches the database.

    Sending, claiming and settling are its own methods, which each database implements in its own way.
    The other operations are grouped by concern in its attributes, and their SQL serves both databases.
    All are safe across threads, and raise `StoreUnavailable` for a transient error.
    """

    has_one_writer: bool  # whether an open transaction blocks all other writers
    unpooled_connections: int  # how many a worker may open beside those in `slots`

    def __init__(self, address: Address, database: Database, presence: Presence, updating: Updating) -> None:
        self.address = address
        self.presence = presence
        self.registry = Registry(database, self._prepare)
        self.relays = Relays(database)
        self.detours = Detours(database, self.notify)
        self.brokers = Brokers(database)
        self.broker_replays = BrokerReplays(database, self.notify)
        self.log = Log(database)
        self.key_aliases = KeyAliases(database)
        self.pruning = Pruning(database, updating)
        self.conversations = Conversations(database, updating)
        self.schedules = Schedules(database)
        self.backlog = Backlog(database)
        self.backlog_jobs = BacklogJobs(database, self.notify)
        self.backpressure = Backpressure(database)
        self.lag = Lag(database)
        self.alerts = Alerts(database)
        self.workers = Workers(database, presence)
        self.source_locks = SourceLocks(database)
        self.admin = Admin(database, self.notify)

    @property
    @abstractmethod
    def slots(self) -> Slots:
        """This process's connections to the store."""

    @abstractmethod
    def limit_idle_transactions(self, seconds: float) -> None:
        """Have the server time out this process's idle transactions, so a frozen process keeps no locks."""

    @abstractmethod
    def _prepare(self, setup: Setup, tx: Connection | None) -> bool:
        """Migrate, then run `setup`. Returns False if this ran in `tx`, and so may still be rolled back."""

    def migrate(self) -> None:
        """Create the store, or bring it to this version's format."""
        self._prepare(lambda sql, lock: None, None)

    @abstractmethod
    def grant(self, grants: Sequence[Grant]) -> None:
        """Give roles the least privileges for their kind of use."""

    @abstractmethod
    def migration_script(self, grants: Sequence[Grant]) -> str:
        """What `migrate` and then `grant` would do to the store as it is now, as one transaction in SQL."""

    @abstractmethod
    def exists(self) -> bool:
        """Whether the store exists, in this version's format. The check creates and changes nothing."""

    @abstractmethod
    def is_outdated(self) -> bool:
        """Whether the store exists in an older format. The check creates and changes nothing."""

    @abstractmethod
    def append(self, chunks: Iterable[Sequence[Outgoing]]) -> Accepted:
        """Store messages in one transaction of the store's own."""

    @abstractmethod
    async def check(self, tx: Connection) -> None:
        """Raise `StoreError` if `tx` is connected to another database. Its transaction stays usable."""

    @abstractmethod
    async def enqueue(
        self, tx: Connection, messages: Sequence[Outgoing], newest_subscription: int = 0
    ) -> Accepted:
        """Store messages in the caller's transaction, whose snapshot must include `newest_subscription`."""

    @abstractmethod
    def atomic(self, tx: Connection) -> AbstractAsyncContextManager[None]:
        """Make several calls of `enqueue` atomic, even on a connection in autocommit."""

    @abstractmethod
    def own_transaction(self, writes: bool = True) -> AbstractContextManager[Connection]:
        """Stands in for a caller's transaction, where there is none."""

    @abstractmethod
    async def with_id(self, tx: Connection, id: str) -> list[SentMessage]:
        """The messages in the log that have this id, on any channel and from any source."""

    @abstractmethod
    async def withdraw(self, tx: Connection, withdrawal: Withdrawal, is_preview: bool = False) -> list[int]:
        """Cancel in the caller's transaction, and return the numbers of the messages that this withdrew.

        A listed message is withdrawn only if no subscription has begun or finished it. In a conversation,
        every delivery that is not running is withdrawn, and each open process is told to stop. Whoever waits
        for the reply to a withdrawn request gets a `Fault`.
        """

    @abstractmethod
    def with_work(self, subscriptions: Sequence[int]) -> list[int]:
        """The subscriptions for which a claim would have something to do. This is cheap enough to poll."""

    def claim(
        self,
        subscription: int,
        worker: int,
        token: int,
        batches: int,
        size: int,
        looks_ahead: bool = True,
        max_bytes: int = MAX_CLAIM_BYTES,
        max_body: int = MAX_BODY,
        max_subqueues: int = MAX_BATCH,
    ) -> list[Delivery]:
        """Commit a claim on the messages whose turn it is, and return them in order.

        They form up to `batches` batches of about `size` messages, with tokens counting up from `token`. All
        messages of a key are in one batch, and a message that was running in a crash is claimed alone.
        Without `looks_ahead`, messages whose key is running may be left ready instead of being held. The
        bodies total at most `max_bytes`, unless the first alone is larger. The claim stops at a body that is
        larger than `max_body`. With a low `max_subqueues`, it takes more messages from fewer tenants.
        """
        request = ClaimRequest(worker, token, batches, size, looks_ahead, max_bytes, max_body, max_subqueues)
        return scheduling.interleave_tenants(self._claim(subscription, request))

    @abstractmethod
    def _claim(self, subscription: int, request: ClaimRequest) -> list[Delivery]:
        """Commit the claim, and return its messages in the order of their positions."""

    @abstractmethod
    def read_state(self, subscription: int, wanted: Sequence[tuple[str, str | None]]) -> list[StateRow]:
        """Read a pattern's state by key and part. A part of None reads all the parts of its key."""

    @abstractmethod
    def transaction(
        self, db: HandlerConnection, worker: int, claim: int, isolation: Isolation | None
    ) -> Transaction:
        """Manage the transactions of one claim's handlers on `db`."""

    @abstractmethod
    def commit(self, settlements: Sequence[Settlement]) -> None:
        """Settle in one transaction of the store's own. Raises `ClaimLost` if any claim was taken over."""

    def is_response_lost(self, awaited: PendingResponse, worker: int, claim: int) -> bool:
        """Whether a claim's connection awaits a response that the server is known not to be working on."""
        return False

    @abstractmethod
    def is_transient(self, error: BaseException) -> bool:
        """Whether an error in a handler's transaction is a transient database error, such as a deadlock."""

    @abstractmethod
    def notify(self, is_committed: bool = True) -> None:
        """Notify listeners of new or imminent work. Errors are ignored, because listeners also poll."""

    @abstractmethod
    def listen(self, wake: Callable[[], None], stop: Event) -> None:
        """Call `wake` at each notification, until `stop` is set."""

    @abstractmethod
    def vacuum(self) -> None:
        """Do the maintenance that keeps claims fast, such as a vacuum. Called every few seconds."""

    def empty_wal(self) -> bool:
        """Empty any write-ahead log that the store manages. Returns False if a reader prevents that."""
        return True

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
