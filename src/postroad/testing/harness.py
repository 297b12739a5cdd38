"""Runs buses inside a test, one message at a time, on a clock that moves only when told to."""

import sqlite3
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
from postroad.core.runs.delivery import Delivery
from postroad.core.runs.signals import Reject
from postroad.drivers.sqlite import statements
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
Lane = tuple[SteppedWorker, SubscriptionRunner]


class Harness:
    """A context manager. Inside it the buses use a temporary SQLite store, or `store`, and no broker.

    `store` is a URL or a Django connection. With `empty`, all that Postroad has in it is deleted first.
    `resources` stand in for the application's own, by type. A handler's exception comes out of
    `drain` or `advance`; with `raise_errors=False` it leads to retries and a dead letter instead.
    """

    def __init__(
        self,
        *buses: Bus,
        store: Any = None,
        empty: bool = False,
        resources: Mapping[Any, object] | None = None,
        raise_errors: bool = True,
    ) -> None:
        if not buses or not all(isinstance(bus, Bus) for bus in buses):
            raise DeclarationError("a harness takes one or more buses, as in Harness(bus, store=url)")
        self.raise_errors = raise_errors
        self.resources = dict(resources or {})  # may be changed until the first drain
        self._given_store = store
        self._empties = empty
        self._workers = [SteppedWorker(bus, self.resources) for bus in dict.fromkeys(buses)]
        self._stack: ExitStack | None = None
        self._driving = threading.RLock()  # a web framework's test client makes requests from its own thread

    def __enter__(self) -> Self:
        buses = [worker.bus for worker in self._workers]
        with ExitStack() as stack:
            url = _url_of(self._given_store)
            if not url:
                url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory(prefix='postroad-'))}/test.db"
            self.url = Address.of(url).url
            stack.enter_context(isolation.environment(self.url))
            for bus in buses:
                stack.enter_context(isolation.redirected(bus, self.url))
            _refuse_if_served(buses[0].store)
            self._clock = ManualClock([bus.store for bus in buses])
            stack.enter_context(self._clock.installed())
            if self._empties:
                buses[0].store.pruning.erase_all()
            for worker in self._workers:
                worker.bus.application().start()
                worker.bus.use_polling(lambda timeout: (0.0 for _ in self._passing(timeout)))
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
        """The store's time. Python's own clock is left alone."""
        return datetime.fromtimestamp(self._clock.now, UTC)

    def drain(self) -> None:
        """Handle every message that can be handled now, and all that comes of them."""
        __tracebackhide__ = True
        store, census = self._store, None
        with self._driving:
            while lanes := self._lanes_with_work():
                if self._take_turns(lanes):
                    census = None
                elif census == (census := store.backlog.counts_by_state()):
                    return

    def advance(
        self, seconds: durations.Duration = 0, *, minutes: float = 0, hours: float = 0, days: float = 0
    ) -> None:
        """Move the clock on, stopping to drain at every timer and retry on the way."""
        __tracebackhide__ = True
        spans = seconds, timedelta(minutes=minutes, hours=hours, days=days)
        for _ in self._passing(sum(durations.seconds("advance", span, ValueError) for span in spans)):
            pass

    def _passing(self, seconds: float) -> Iterator[None]:
        __tracebackhide__ = True
        self.drain()
        end = self._clock.now + seconds
        yield
        while self._clock.now < end:
            with self._driving:
                moment = self._store.backlog.next_due_time([runner.id for _, runner in self._lanes()])
                self._clock.move_to(max(self._clock.now, end if moment is None else min(moment, end)))
                for worker in self._workers:
                    worker.show_life()
                self.drain()
            yield

    def sent(self, cls: type[Message], *, to: str | None = None) -> list[Message]:
        """Every message of a type that the store accepted, in order. `to` picks one channel."""
        return contents.sent(self._store, cls, to)

    @property
    def waiting(self) -> list[Unfinished]:
        """Messages that are neither handled nor dead, oldest first."""
        return [each for each in contents.unfinished(self._store) if each.state != "dead"]

    @property
    def dead(self) -> list[Unfinished]:
        return [each for each in contents.unfinished(self._store) if each.state == "dead"]

    def connect(self) -> Any:
        """A new sqlite3 or psycopg connection to the store's database, to pass as `tx=`, say."""
        address = self._store.address
        if address.dialect == "sqlite":
            return sqlite3.connect(address.target)
        import psycopg

        return psycopg.connect(address.target, prepare_threshold=None)

    def execute(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        """Run SQL in the store's database, commit, and return the rows. Without parameters, a script too."""
        with closing(self.connect()) as db, db:
            if isinstance(db, sqlite3.Connection):
                script = [sql] if parameters else statements(sql)
                return [row for statement in script for row in db.execute(statement, parameters)]
            cursor = db.execute(sql, parameters or None)
            return list(cursor) if cursor.description else []

    def _lanes(self) -> list[Lane]:
        return [(worker, runner) for worker in self._workers for runner in worker.runners]

    def _lanes_with_work(self) -> list[Lane]:
        announce_dead_letters(self._store)  # a supervisor's chore
        lanes = self._lanes()
        with_work = self._store.with_work([runner.id for _, runner in lanes])
        return [(worker, runner) for worker, runner in lanes if runner.id in with_work]

    def _take_turns(self, lanes: list[Lane]) -> bool:
        """Give each subscription one turn. Returns whether any had a message."""
        __tracebackhide__ = True
        has_run = False
        for worker, runner in lanes:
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


def _refuse_if_served(store: Store) -> None:
    store.migrate()
    if store.workers.any_alive():
        raise StoreError(f"workers are running on {store.address}: give the test a database of its own")
