"""Runs buses inside a test, one message at a time, on a clock that moves only when told to."""

import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar

from postroad.bus import Bus
from postroad.core import durations
from postroad.core.address import Address
from postroad.core.errors import DeclarationError, PostroadError, StoreError
from postroad.core.handlers.retry import jitter
from postroad.core.messages.delivery import Delivery
from postroad.core.runs.signals import Reject
from postroad.drivers import registry
from postroad.sending.polling import poll_with_backoff
from postroad.stores.manual_clock import ManualClock
from postroad.stores.protocol import MAX_BATCH, Store
from postroad.supervisor.alerts import announce_dead_letters
from postroad.testing import contents, isolation
from postroad.testing.contents import Unfinished
from postroad.testing.worker import SteppedWorker
from postroad.worker.executor import Executor
from postroad.worker.runner import SubscriptionRunner

Message = TypeVar("Message")
Consumer = tuple[SteppedWorker, SubscriptionRunner]


class Harness:
    """Runs buses inside a test, on a store and a clock of the test's own.

    Use it as a context manager. While it is open, the buses use the test's store and no broker, and
    handlers run only when the test calls `drain`, `advance` or `bus.request`.

    Args:
        *buses: Every bus that the test reaches.
        store: A database URL or a Django connection. The default is a temporary SQLite file, which
            follows the transactions of Django's default database, also in a `TestCase`.
        empty: Whether to delete all of Postroad's data in `store` first. Your own tables are kept.
        resources: Replacements for the application's resources, by type.
        raise_errors: Whether a handler's exception propagates from `drain` and `advance`. If False, it
            leads to retries and a dead letter, as in a worker.
        now: The time, with a zone, at which the clock starts. The default is the present.

    Attributes:
        url: The store's URL, once the harness is open.
        resources: The replacements by type. They can be changed until the first drain.
        raise_errors: As given. It can be changed at any time.

    Raises:
        DeclarationError: No bus is given, or on opening, `store` is not a URL or a Django connection.
        StoreError: On opening, the store cannot be used, or workers are running on it.
    """

    def __init__(
        self,
        *buses: Bus,
        store: Any = None,
        empty: bool = False,
        resources: Mapping[Any, object] | None = None,
        raise_errors: bool = True,
        now: datetime | None = None,
    ) -> None:
        if not buses or not all(isinstance(bus, Bus) for bus in buses):
            raise DeclarationError("a harness takes one or more buses, as in Harness(bus, store=url)")
        self.raise_errors = raise_errors
        self.resources = dict(resources or {})
        self._given_store = store
        self._empties = empty
        self._start = None if now is None else durations.timestamp("now=", now, DeclarationError)
        self._workers = [SteppedWorker(bus, self.resources) for bus in dict.fromkeys(buses)]
        self._stack: ExitStack | None = None
        self._lock = threading.RLock()  # A web framework's test client makes requests from its own thread.

    def __enter__(self) -> Self:
        buses = [worker.bus for worker in self._workers]
        with ExitStack() as stack:
            url = _url_of(self._given_store)
            if not url:
                url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory(prefix='postroad-'))}/test.db"
                stack.enter_context(isolation.beside_django(url))
            self.url = Address.of(url).url
            stack.enter_context(isolation.environment(self.url))
            for bus in buses:
                stack.enter_context(isolation.redirected(bus, self.url))
            _refuse_live_workers(buses[0].store)
            self._clock = ManualClock([bus.store for bus in buses], self._start)
            stack.enter_context(self._clock.installed())
            if self._empties:
                buses[0].store.pruning.erase_all()
            for worker in self._workers:
                worker.bus.application().start()
                worker.bus.use_polling(lambda timeout: (0.0 for _ in self._advancing(timeout)))
                stack.callback(worker.bus.use_polling, poll_with_backoff)
                stack.callback(worker.stop)
            stack.callback(jitter.setstate, jitter.getstate())
            jitter.seed(0)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack:
            stack.close()

    @property
    def _store(self) -> Store:
        if self._stack is None:
            raise PostroadError("the harness is not open: use it inside `with Harness(bus) as test:`")
        return self._workers[0].bus.store

    @property
    def now(self) -> datetime:
        """The store's time in UTC, which handlers see as `ctx.now`. Python's own clock is not changed."""
        return datetime.fromtimestamp(self._clock.now, UTC)

    def drain(self) -> None:
        """Handle every message that is due, and every message that those cause. The clock does not move.

        Raises:
            Exception: Whatever a handler raised, unless `raise_errors` is False.
            PostroadError: The harness is not open.
        """
        __tracebackhide__ = True
        store, counts = self._store, None
        with self._lock:
            while consumers := self._consumers_with_work():
                if self._run_round(consumers):
                    counts = None
                elif counts == (counts := store.backlog.counts_by_state()):
                    return

    def advance(
        self, seconds: durations.Duration = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Move the clock forward by the sum of the arguments, draining at every timer, retry and tick.

        Args:
            seconds: Seconds, or a `timedelta`.
            minutes: Minutes to add.
            hours: Hours to add.
            days: Days to add.

        Raises:
            ValueError: The duration is negative or too long.
            Exception: Whatever a handler raised, unless `raise_errors` is False.
            PostroadError: The harness is not open.
        """
        __tracebackhide__ = True
        spans = seconds, timedelta(minutes=minutes, hours=hours, days=days)
        for _ in self._advancing(sum(durations.seconds("advance", span, ValueError) for span in spans)):
            pass

    def _advancing(self, seconds: float) -> Iterator[None]:
        __tracebackhide__ = True
        self.drain()
        end = self._clock.now + seconds
        yield
        while self._clock.now < end:
            with self._lock:
                self._clock.move_to(max(self._clock.now, min([end, *self._next_moments()])))
                for worker in self._workers:
                    worker.heartbeat()
                self.drain()
            yield

    def _next_moments(self) -> list[float]:
        timer = self._store.backlog.next_due_time([runner.id for _, runner in self._consumers()])
        tick, _ = self._store.schedules.next_tick([worker.bus.name for worker in self._workers])
        return [moment for moment in (timer, tick) if moment is not None]

    def sent(self, cls: type[Message], *, to: str | None = None) -> list[Message]:
        """List the messages of one type that the store has accepted, whether or not they were handled.

        Args:
            cls: A declared message type.
            to: Include only the messages sent to this channel.

        Returns:
            The decoded messages, oldest first.

        Raises:
            PostroadError: The harness is not open.
        """
        return contents.sent(self._store, cls, to)

    @property
    def waiting(self) -> list[Unfinished]:
        """Messages that are neither handled nor dead, oldest first."""
        return [each for each in contents.unfinished(self._store) if each.state != "dead"]

    @property
    def dead(self) -> list[Unfinished]:
        """The dead letters, oldest first."""
        return [each for each in contents.unfinished(self._store) if each.state == "dead"]

    def connect(self) -> Any:
        """Open a connection to the store's database, for example to pass as `tx=`.

        Returns:
            A new `sqlite3.Connection` or `psycopg.Connection`, which the caller must close.

        Raises:
            PostroadError: The harness is not open.
        """
        return registry.native(self._store.address).connect_plain(self._store.address)

    def execute(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        """Run SQL in the store's database, and commit. The driver's own errors propagate.

        Args:
            sql: One statement, or several if there are no parameters.
            parameters: Values for the driver's placeholders: `?` on SQLite, `%s` on PostgreSQL.

        Returns:
            The resulting rows, as tuples.

        Raises:
            PostroadError: The harness is not open.
        """
        with closing(self.connect()) as db, db:
            return list(registry.native(self._store.address).execute_plain(db, sql, parameters))

    def _consumers(self) -> list[Consumer]:
        return [(worker, runner) for worker in self._workers for runner in worker.runners]

    def _consumers_with_work(self) -> list[Consumer]:
        announce_dead_letters(self._store)  # In production, the supervisor does this.
        consumers = self._consumers()
        for bus in {worker.bus for worker, runner in consumers if runner.subscription.timetable}:
            self._store.schedules.send_due_ticks(bus.name, bus.subscriptions)
        with_work = self._store.with_work([runner.id for _, runner in consumers])
        return [(worker, runner) for worker, runner in consumers if runner.id in with_work]

    def _run_round(self, consumers: list[Consumer]) -> bool:
        """Run one claim for each subscription. Returns whether any had a message."""
        __tracebackhide__ = True
        has_run = False
        for worker, runner in consumers:
            if deliveries := worker.claim(runner, MAX_BATCH if runner.shares_runs else 1):
                has_run = True
                self._check(worker.run(runner, deliveries))
        return has_run

    def _check(self, executor: Executor) -> None:
        __tracebackhide__ = True
        for delivery in executor.deliveries:
            error = executor.errors.get(delivery.message)
            if error is None or isinstance(error, Reject):
                continue
            # Ctrl-C and pytest's own outcomes are never a message's fault.
            if self.raise_errors or not isinstance(error, Exception | SystemExit):
                error.add_note(f"while {executor.runner.subscription.name} handled {describe(delivery)}")
                raise error


def describe(delivery: Delivery) -> str:
    message = contents.decoded(delivery.type, delivery.version, delivery.body)
    text = delivery.channel if isinstance(message, bytes | None) else repr(message)
    return text if len(text) <= 120 else f"{text[:117]}..."


def _url_of(store: Any) -> str | None:
    if isinstance(store, str | None):
        return store
    if not hasattr(store, "settings_dict"):
        raise DeclarationError(f"store= takes a URL or a Django connection, not a {type(store).__name__}")
    from postroad.drivers.django import url_of

    return url_of(store)


def _refuse_live_workers(store: Store) -> None:
    store.migrate()
    if store.workers.any_alive():
        raise StoreError(f"workers are running on {store.address}: give the test a database of its own")
