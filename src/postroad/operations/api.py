"""The one object through which all operations are reached."""

from collections.abc import Iterator

from postroad.core.address import Address
from postroad.operations.access import Access
from postroad.operations.controls import actions
from postroad.operations.controls.actions import Action
from postroad.operations.controls.control import Control
from postroad.operations.controls.subscriptions import Subscriptions
from postroad.operations.dead.fixing import Mending
from postroad.operations.dead.letters import DeadLetters
from postroad.operations.dead.transfer import Transfer
from postroad.operations.reports.history import Trace, read_trace
from postroad.operations.reports.messages import Content, Found, Log, Message
from postroad.operations.reports.overview import Overview
from postroad.operations.reports.status import Status, read_status
from postroad.operations.reports.tail import Seen, tail
from postroad.operations.reports.waiting import Waiting
from postroad.stores.opening import open_store
from postroad.stores.protocol import Store


class Operations:
    """Takes a store or its URL; unset, that comes from `POSTROAD_STORE`. Safe across threads.

    Actions are recorded under the name of `operator`. Any call may raise `NoStore`, and those that
    take a name or an id `NotFound` and `Refused`. Sensitive fields come masked, but the text in a
    result is the users' own: escape it for wherever it is shown.
    """

    def __init__(self, store: Store | str | None = None, operator: str = "unknown") -> None:
        self.store = store if isinstance(store, Store) else open_store(Address.of(store))
        self._access = access = Access(self.store, operator)
        self.overview = Overview(access)
        self.waiting = Waiting(access)
        self.dead = DeadLetters(access)
        self.mending = Mending(access)
        self.transfer = Transfer(access)
        self.control = Control(access)
        self.subscriptions = Subscriptions(access)

    def status(self, depth: int = 1) -> Status:
        """Counts stop at their limits, times `depth`, and `at_least` then names them."""
        absent = self._access.absent_workers()
        with self._access.reading() as sql:
            return read_status(sql, depth, absent)

    def search(self, text: str, before: int | None = None, limit: int = 50) -> Found:
        """Messages with this id, key or correlation id, from one stretch of the log."""
        with self._access.reading() as sql:
            return Log(sql).search(text, before, limit)

    def trace(self, id: str, limit: int = 500) -> Trace:
        with self._access.reading() as sql:
            return read_trace(Log(sql), id, limit)

    def content(self, message: Message) -> Content:
        with self._access.reading() as sql:
            return Log(sql).content(message)

    def tail(self, topic: str) -> Iterator[Seen | None]:
        """Messages on a channel or pattern as they are accepted, and None whenever there is no news."""
        return tail(self._access, topic)

    def actions(self, before: int | None = None, limit: int = 50) -> list[Action]:
        """What operators have done, newest first. `before` is an action's number."""
        with self._access.reading() as sql:
            return actions.recent(sql, limit, before)

    def close(self) -> None:
        self.store.close()
