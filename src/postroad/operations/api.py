"""The entry point of the operations API."""

from collections.abc import Iterator

from postroad.brokers.transports.registry import open_transport
from postroad.core.address import Address
from postroad.operations.access import Access
from postroad.operations.controls.actions import Action, read_actions
from postroad.operations.controls.control import Control
from postroad.operations.controls.subscriptions import Subscriptions
from postroad.operations.dead.fixing import Fixes
from postroad.operations.dead.letters import DeadLetters
from postroad.operations.dead.transfer import Transfer
from postroad.operations.erasure.api import Erasure
from postroad.operations.errors import NotFound
from postroad.operations.reports.brokers import measure_now
from postroad.operations.reports.history import Trace, read_trace
from postroad.operations.reports.messages import Content, Message, MessageView, SearchResult
from postroad.operations.reports.overview import Overview
from postroad.operations.reports.status import Status, read_status
from postroad.operations.reports.tail import TailedMessage, tail
from postroad.operations.reports.waiting import Waiting
from postroad.operations.secrets import Secrets
from postroad.operations.stuck.api import Stuck
from postroad.stores.admin.console_state import ConsoleState
from postroad.stores.opening import open_store
from postroad.stores.protocol import Store


class Operations:
    """Reports on a store, and actions on its dead letters and subscriptions. It is thread-safe.

    Every method, here and on the attributes, raises `NoStore` if the store does not exist, and
    `StoreUnavailable` if it cannot be reached. Results have their sensitive fields masked. Their text
    still comes from messages, so escape it wherever you show it.

    Args:
        store: A store or its URL. The default is `POSTROAD_STORE`.
        operator: The name under which actions are recorded.

    Attributes:
        store: The store in use.
        overview: The flow of messages, throughput, lag and workers.
        waiting: Waiting messages, and open groups, gaps and process instances.
        dead: Lists and shows dead letters.
        mending: Retries, discards, restores, edits and dry-runs dead letters.
        transfer: Exports and imports dead letters.
        control: Pauses, limits and detours subscriptions.
        subscriptions: Replays, renames and removes subscriptions.
        erasure: Erases one person's or tenant's data.
        stuck: Frees waiting messages, groups, gaps, processes and workflows.
        secrets: Reveals a sensitive message's errors.
    """

    def __init__(self, store: Store | str | None = None, operator: str = "unknown") -> None:
        self.store = store if isinstance(store, Store) else open_store(Address.of(store))
        self._access = access = Access(self.store, operator)
        self.overview = Overview(access)
        self.waiting = Waiting(access)
        self.dead = DeadLetters(access)
        self.mending = Fixes(access)
        self.transfer = Transfer(access)
        self.control = Control(access)
        self.subscriptions = Subscriptions(access)
        self.erasure = Erasure(access)
        self.stuck = Stuck(access)
        self.secrets = Secrets(access)

    def status(self, depth: int = 1, broker: str | None = None) -> Status:
        """Count each subscription's messages by state.

        Args:
            depth: Multiplies the limits at which counting stops.
            broker: A broker's URL. The backlog there is then measured for each bus that has no worker.

        Returns:
            The counts, the live workers and any problems.
        """
        stalled = self._access.store.presence.stalled_workers()
        with self._access.reader() as reader:
            status = read_status(reader, depth, stalled)
            unserved = (
                [each for each in reader.monitoring.brokers() if each.bus not in status.workers]
                if broker
                else []
            )
        if broker and unserved:
            both = [*status.brokers, *measure_now(open_transport(broker), unserved, status.problems)]
            status.brokers = list({(each.bus, each.broker): each for each in both}.values())
        return status

    def search(self, text: str, before: int | None = None, limit: int = 50) -> SearchResult:
        """Find messages by id, key or correlation id, in one stretch of the log at a time.

        The first call also finds messages of any age that have this id, or that block or are blocked
        under this key.

        Args:
            text: The exact id, key or correlation id.
            before: The `older` of the previous result, to continue the search.
            limit: The most matches to take from the stretch.

        Returns:
            The messages, and where to continue.
        """
        with self._access.reader() as reader:
            return MessageView(reader).search(text, before, limit)

    def trace(self, id: str, limit: int = 500) -> Trace:
        """Follow a message back to its first cause, and forward to all its effects.

        Args:
            id: The message's id.
            limit: The most causes, and the most effects, to follow.

        Returns:
            The messages, and a timeline of what happened to them.

        Raises:
            NotFound: No message in the log has this id.
        """
        with self._access.reader() as reader:
            return read_trace(MessageView(reader), id, limit)

    def message(self, number: int) -> Message:
        """Read one message's state.

        Args:
            number: Its place in the log.

        Returns:
            The message.

        Raises:
            NotFound: The log has no such message.
        """
        with self._access.reader() as reader:
            if not (found := MessageView(reader).messages([number])):
                raise NotFound("there is no such message: it may be past its retention")
        return found[number]

    def content(self, message: Message) -> Content:
        """Read a message's body and headers.

        Args:
            message: A message from another result.

        Returns:
            The masked content, which is empty if the message has been erased, or pruned since.
        """
        with self._access.reader() as reader:
            return MessageView(reader).content(message)

    def tail(self, topic: str) -> Iterator[TailedMessage | None]:
        """Watch messages as they are accepted, without subscribing.

        Args:
            topic: A channel, or a pattern such as `orders.*`.

        Returns:
            An endless iterator of new messages. It yields None once it is watching, and again after
            each poll that finds nothing, so that the caller can stop.

        Raises:
            DeclarationError: `topic` is not a valid channel or pattern.
        """
        return tail(self._access, topic)

    def actions(self, before: int | None = None, limit: int = 50, messages: int = 3) -> list[Action]:
        """Read the audit log.

        Args:
            before: An action's `number`. Only older actions are returned.
            limit: The most actions to return.
            messages: The most messages to list for each action.

        Returns:
            The actions, newest first.
        """
        with self._access.reader() as reader:
            return read_actions(reader, before, limit, messages)

    def close(self) -> None:
        """Close the store's idle connections. A later call opens new ones."""
        self.store.close()


def console_state(operations: Operations) -> ConsoleState:
    """The short-lived values that a console's processes share. They are no part of the public API."""
    return operations._access.store.admin.console_state
