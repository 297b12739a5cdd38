"""`Bus`, the object through which an application declares handlers and sends messages."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, overload

from postroad.brokers.bindings import Binding, channels_of
from postroad.brokers.protocol import Place, Transport
from postroad.brokers.routing import Routing, checked_broker
from postroad.core.address import Address
from postroad.core.coroutines import AWAITING, BLOCKING, run_now
from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.headers import SendHook, SendHooks, checked_propagate
from postroad.core.messages.outgoing import SendOptions
from postroad.core.messages.raw import Raw
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import MessageType, message_type
from postroad.core.subscriptions.contract import Contract
from postroad.core.subscriptions.subscription import Subscription
from postroad.drivers import registry
from postroad.handlers import Handlers
from postroad.sending.cancellation import Cancellation
from postroad.sending.polling import Polling, poll_with_backoff
from postroad.sending.requester import Request
from postroad.sending.sender import Sender
from postroad.sending.watching import Update, Watch
from postroad.stores.opening import open_store
from postroad.stores.protocol import Store
from postroad.supervisor.embedded import Running
from postroad.worker.application import Application
from postroad.worker.middleware_protocol import Extension
from postroad.worker.pipe import GRACE, Limits
from postroad.worker.selection import selected

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Reply = TypeVar("Reply")
Hook = TypeVar("Hook", bound=SendHook)


class Bus(Handlers):
    """One service: its handlers, and its way to send messages. It does no I/O until it is first used.

    A duration is a number of seconds or a `timedelta`.

    Args:
        name: The service's name, such as "payments". It is the source of the messages that the bus sends,
            and names its queue or consumer group on a broker.
        store: A `sqlite:///` or `postgresql://` URL. The default is `POSTROAD_STORE`.
        broker: A broker's URL, such as `amqp://...` or `kafka://...`, or a `postroad.brokers.Transport`.
            The default is `POSTROAD_BROKER`, and "" means no broker.
        retention: How long finished messages are kept, and so how long duplicates are recognised.
        send_timeout: How long a send waits for a subscription that is at its `max_pending`, before it
            raises `Overloaded`.
        max_hops: The longest chain of messages that cause each other. A message whose handler would make
            the chain longer becomes a dead letter.
        propagate: The names of headers that pass from a message to all the messages that it causes.
        sessions: The application's `sessionmaker` or `async_sessionmaker`, or a list of them. A handler's
            session then comes from it, on its engine, which must be on the store's database.

    Raises:
        DeclarationError: An argument is invalid.
    """

    def __init__(
        self,
        name: str,
        store: str | None = None,
        broker: str | Transport | None = None,
        *,
        retention: Duration = timedelta(days=7),
        send_timeout: Duration = 30.0,
        max_hops: int = 1000,
        propagate: Iterable[str] = (),
        sessions: Any = None,
    ) -> None:
        super().__init__()
        try:
            self.name = check_channel(name)
        except InvalidMessage:
            raise DeclarationError(f"{name!r} is no name for a bus: use a word such as 'payments'") from None
        self.retention = seconds("retention=", retention, DeclarationError)
        self.send_timeout = seconds("send_timeout=", send_timeout, DeclarationError)
        if type(max_hops) is not int or not 1 <= max_hops < 10**9:
            raise DeclarationError(f"max_hops= takes a whole number from 1 to 999,999,999, not {max_hops!r}")
        self.max_hops = max_hops
        self.propagate = checked_propagate(propagate)
        self._sessions = sessions
        registry.openers(sessions, is_test=False)  # refuses a wrong argument now
        self._send_hooks: SendHooks | None = None
        self._polling: Polling = poll_with_backoff
        self._store_url = store
        self._broker = checked_broker(broker)
        self._bindings: dict[str, Binding] = {}
        self._sends: list[MessageType] | None = None

    def send(self, message: object, *, tx: Any = None, **options: Unpack[SendOptions]) -> str:
        """Store a message for its handlers. Inside a handler, the message joins the handler's commit.

        Args:
            message: An instance of a declared message type, or an `Envelope`.
            tx: An open connection or session on the store's database. The message then commits or rolls
                back with its transaction.
            **options: `id`, to make a second send with the same id a duplicate. `to`, a channel other than
                the type's own. `delay`, a duration before it is due, or `at`, a `datetime`. `replace`, to
                withdraw the earlier message with this id. `expires`, a duration or `datetime`
                after which it becomes a dead letter. `headers`, a mapping of names to strings, integers or
                booleans. `correlation_id`. `reply_to`, the channel or message type for its reply or `Fault`.
                `tenant`, whom it is for. `priority`, from -100 to 100, where higher goes first.

        Returns:
            The message's id.

        Raises:
            InvalidMessage: A message or an option is invalid, or over a limit.
            Overloaded: A recipient stayed at its `max_pending` for `send_timeout`. Nothing was sent.
            StoreError: The store cannot be used. If it is a `StoreUnavailable`, a retry may succeed.
        """
        return self.sender.send((message,), tx, options)[0]

    def send_many(
        self, messages: Iterable[object], *, tx: Any = None, **options: Unpack[SendOptions]
    ) -> list[str]:
        """Store messages in order, in one transaction.

        Args:
            messages: Instances of declared message types, or envelopes.
            tx: As for `send`.
            **options: As for `send`, except `id`. They apply to every message.

        Returns:
            The messages' ids, in order.

        Raises:
            InvalidMessage: A message or an option is invalid, or over a limit.
            Overloaded: A recipient stayed at its `max_pending` for `send_timeout`. Nothing was sent.
            StoreError: The store cannot be used. If it is a `StoreUnavailable`, a retry may succeed.
        """
        return self.sender.send(messages, tx, _for_many(options))

    async def asend(self, message: object, *, tx: Any = None, **options: Unpack[SendOptions]) -> str:
        """Store a message as `send` does, without blocking the event loop.

        Args:
            message: An instance of a declared message type, or an `Envelope`.
            tx: As for `send`. It may be an async connection or session.
            **options: As for `send`.

        Returns:
            The message's id.

        Raises:
            InvalidMessage: A message or an option is invalid, or over a limit.
            Overloaded: A recipient stayed at its `max_pending` for `send_timeout`. Nothing was sent.
            StoreError: The store cannot be used. If it is a `StoreUnavailable`, a retry may succeed.
        """
        return (await self.sender.asend((message,), tx, options))[0]

    async def asend_many(
        self, messages: Iterable[object], *, tx: Any = None, **options: Unpack[SendOptions]
    ) -> list[str]:
        """Store messages as `send_many` does, without blocking the event loop.

        Args:
            messages: Instances of declared message types, or envelopes.
            tx: As for `send`. It may be an async connection or session.
            **options: As for `send`, except `id`. They apply to every message.

        Returns:
            The messages' ids, in order.

        Raises:
            InvalidMessage: A message or an option is invalid, or over a limit.
            Overloaded: A recipient stayed at its `max_pending` for `send_timeout`. Nothing was sent.
            StoreError: The store cannot be used. If it is a `StoreUnavailable`, a retry may succeed.
        """
        return await self.sender.asend(messages, tx, _for_many(options))

    @overload
    def request(
        self,
        message: object,
        reply: "TypeForm[Reply]",
        *,
        timeout: Duration = 30,
        **options: Unpack[SendOptions],
    ) -> Reply: ...

    @overload
    def request(self, message: object, *, timeout: Duration = 30, **options: Unpack[SendOptions]) -> Any: ...

    def request(
        self,
        message: object,
        reply: Any = None,
        *,
        timeout: Duration = 30,
        **options: Unpack[SendOptions],
    ) -> Any:
        """Send a command or document, and wait for what its handler returns.

        Args:
            message: The command or document.
            reply: The class that the reply must have, or a union. By default, any reply is accepted.
            timeout: How long to wait. The message stays queued after a timeout, unless it `expires`.
            **options: As for `send`, except `reply_to`.

        Returns:
            The reply. It is an `Envelope` if this process has not declared the reply's type.

        Raises:
            RequestFailed: The message became a dead letter, was withdrawn, or repeats another sender's id.
            RequestTimeout: No reply came in time.
            InvalidMessage: The message is invalid or is an event, or the reply has another type.
            PostroadError: It was called in a handler, or the message could not be sent, as for `send`.
        """
        return run_now(Request(self.sender, message, reply, timeout, options).run(BLOCKING))

    @overload
    async def arequest(
        self,
        message: object,
        reply: "TypeForm[Reply]",
        *,
        timeout: Duration = 30,
        **options: Unpack[SendOptions],
    ) -> Reply: ...

    @overload
    async def arequest(
        self, message: object, *, timeout: Duration = 30, **options: Unpack[SendOptions]
    ) -> Any: ...

    async def arequest(
        self,
        message: object,
        reply: Any = None,
        *,
        timeout: Duration = 30,
        **options: Unpack[SendOptions],
    ) -> Any:
        """Send a request as `request` does, without blocking the event loop.

        Args:
            message: The command or document.
            reply: The class that the reply must have, or a union. By default, any reply is accepted.
            timeout: How long to wait. The message stays queued after a timeout, unless it `expires`.
            **options: As for `send`, except `reply_to`.

        Returns:
            The reply. It is an `Envelope` if this process has not declared the reply's type.

        Raises:
            RequestFailed: The message became a dead letter, was withdrawn, or repeats another sender's id.
            RequestTimeout: No reply came in time.
            InvalidMessage: The message is invalid or is an event, or the reply has another type.
            PostroadError: It was called in a handler, or the message could not be sent, as for `send`.
        """
        return await Request(self.sender, message, reply, timeout, options).run(AWAITING)

    def cancel(
        self,
        id: str | None = None,
        *,
        correlation_id: str | None = None,
        channel: type | str | None = None,
        tx: Any = None,
    ) -> int:
        """Withdraw a message, or stop a whole conversation. In a handler, this joins its commit.

        A message is withdrawn only if no handler has begun or finished it. In a conversation, all that is
        not running is withdrawn, processes and workflows are stopped, and async handlers are cancelled.

        Args:
            id: The message's id.
            correlation_id: The conversation's id, instead of `id`.
            channel: The message's class or channel, if messages of several types may have the id.
            tx: An open connection or session on the store's database. The cancellation then commits or rolls
                back with its transaction.

        Returns:
            How many messages were withdrawn. For an id, 0 means that it is too late, or that there is none.

        Raises:
            InvalidMessage: An argument is invalid, or the id is ambiguous.
            StoreError: The store cannot be used. If it is a `StoreUnavailable`, a retry may succeed.
        """
        cancellation = Cancellation(self.store, self.name, id, correlation_id, channel)
        return run_now(cancellation.run(self.sender, tx, BLOCKING))

    async def acancel(
        self,
        id: str | None = None,
        *,
        correlation_id: str | None = None,
        channel: type | str | None = None,
        tx: Any = None,
    ) -> int:
        """Cancel as `cancel` does, without blocking the event loop.

        Args:
            id: The message's id.
            correlation_id: The conversation's id, instead of `id`.
            channel: As for `cancel`.
            tx: As for `cancel`. It may be an async connection or session.

        Returns:
            How many messages were withdrawn.

        Raises:
            InvalidMessage: An argument is invalid, or the id is ambiguous.
            StoreError: The store cannot be used. If it is a `StoreUnavailable`, a retry may succeed.
        """
        cancellation = Cancellation(self.store, self.name, id, correlation_id, channel)
        return await cancellation.run(self.sender, tx, AWAITING)

    def watch(
        self,
        correlation_id: str,
        *,
        after: int | str | None = None,
        follow: bool = False,
        timeout: Duration = timedelta(hours=1),
    ) -> Iterator[Update]:
        """Follow a conversation from its beginning: its messages, and the progress that its handlers report.

        Args:
            correlation_id: The conversation's id. By default that is the id of its first message.
            after: The `cursor` of the last update that was seen, or its text, to resume after it.
            follow: Go on when nothing of the conversation is under way in this store, instead of ending.
            timeout: The longest wait for one update.

        Returns:
            The updates, in the same order for every watcher.

        Raises:
            TimeoutError: No update came in time.
            InvalidMessage: An argument is invalid.
            PostroadError: It was called in a handler.
        """
        return iter(Watch(self.sender, correlation_id, after, follow, timeout))

    def awatch(
        self,
        correlation_id: str,
        *,
        after: int | str | None = None,
        follow: bool = False,
        timeout: Duration = timedelta(hours=1),
    ) -> AsyncGenerator[Update, None]:
        """Follow a conversation as `watch` does, with `async for`.

        Args:
            correlation_id: The conversation's id.
            after: As for `watch`.
            follow: As for `watch`.
            timeout: The longest wait for one update.

        Returns:
            The updates, in the same order for every watcher.

        Raises:
            TimeoutError: No update came in time.
            InvalidMessage: An argument is invalid.
            PostroadError: It was called in a handler.
        """
        return aiter(Watch(self.sender, correlation_id, after, follow, timeout))

    def on_send(self, function: Hook) -> Hook:
        """Register a function that adds headers to every message that this bus sends. Use it as a decorator.

        Args:
            function: Takes the message's `Envelope`, and returns the headers to add. It runs in the
                sender's context. It cannot replace a header that was given or propagated. The name
                `postroadtenant` is not a header: it gives the tenant to a message that has none.

        Returns:
            The function, unchanged.

        Raises:
            DeclarationError: The function is async, or is not callable.
        """
        self._send_hooks = SendHooks([*(self._send_hooks.hooks if self._send_hooks else ()), function])
        self._changed()
        return function

    def sends(self, *classes: type) -> None:
        """Tell the contract which types are sent with `send`, and so appear in no return annotation.

        Without this call, the contract assumes every declared type that no subscription takes or returns.

        Args:
            *classes: Declared message types. They add to those of earlier calls.

        Raises:
            InvalidMessage: A class is not a declared message type.
        """
        self._sends = [*(self._sends or ()), *map(message_type, classes)]

    def contract(self) -> Contract:
        """Describe what this service consumes and sends. This does no I/O.

        Returns:
            The subscriptions and message types, which `postroad check` compares.
        """
        return Contract.of(self.name, self._linked(), self._sends)

    def bind(
        self,
        channel: Any,
        place: Place | None = None,
        *,
        broker: str | Transport | None = None,
        direction: Literal["in", "out", "both"] = "both",
        type: Callable[[Raw], Any] | None = None,
        key: Callable[[Raw], Any] | None = None,
        id: Callable[[Raw], Any] | None = None,
        unknown: Literal["dead", "skip"] = "dead",
    ) -> None:
        """Carry a channel in another system's queue, exchange or topic, or on another broker.

        A binding does nothing if neither it nor the bus has a broker.

        Args:
            channel: A message type, several as `A | B`, a channel's name, or a pattern of channels.
            place: An existing `Queue`, `Exchange` or `Topic`. A pattern cannot have one.
            broker: A URL or a `postroad.brokers.Transport`, to use instead of the bus's own broker.
            direction: With "in", nothing is published there. With "out", nothing is read from there.
            type: Tells an incoming message's type, as a class or as the name of a class or channel.
            key: Gives an incoming message its key, instead of the type's `key=`. None keeps the broker's.
            id: Gives an incoming message its id, unless it returns None or the type has an `id=`.
            unknown: Whether a message that fits no type is a dead letter, or is skipped.

        Raises:
            DeclarationError: An argument is invalid, the binding is ambiguous, or the channel has a different
                binding already. A place that does not suit its broker raises when the bus is first used.
        """
        binding = Binding(
            channels_of(channel), place, checked_broker(broker), direction, type, key, id, unknown
        )
        for topic in binding.channels:
            if self._bindings.get(topic, binding) != binding:
                raise DeclarationError(f"{topic!r} is bound twice: keep one")
        self._bindings = self._bindings | dict.fromkeys(binding.channels, binding)
        self._changed()

    def running(
        self,
        *,
        until_idle: bool = False,
        only: Iterable[str] = (),
        exclude: Iterable[str] = (),
        grace: Duration = GRACE,
        max_connections: int | None = None,
    ) -> Running:
        """Run the handlers in this process, for the length of a `with` or `async with` block.

        Under `async with`, async handlers run on the caller's event loop. In a test harness this starts
        nothing, as the harness runs the handlers.

        Args:
            until_idle: At the end of the block, first wait until nothing is ready, running or to be retried.
            only: The names of the subscriptions to run, in which `*` is a wildcard. By default, all.
            exclude: The names of subscriptions to leave to other workers.
            grace: How long running handlers get to finish at the end of the block.
            max_connections: The limit on the handlers' and the worker's connections to the store.

        Returns:
            A context manager, which also has `start` and `stop`.

        Raises:
            DeclarationError: An argument is invalid.
        """

        def load() -> Application | None:
            return None if self._is_in_harness else selected(self.application(), only, exclude)

        return Running(load, Limits(seconds("grace=", grace, DeclarationError), max_connections), until_idle)

    @property
    def _is_in_harness(self) -> bool:
        return self._polling is not poll_with_backoff

    def register(self) -> None:
        """Migrate the store and register the subscriptions now, instead of at first use.

        Raises:
            DeclarationError: The declarations conflict with each other or with the store's.
            StoreError: The store cannot be used.
        """
        self.sender.register()

    def close(self) -> None:
        """Close the bus's idle connections. It opens new ones if it is used again."""
        if "store" in vars(self):
            self.store.close()

    def use_store(self, url: str | None) -> None:
        """Point the bus at another store, as `--store` does.

        Args:
            url: The store's URL, or None for `POSTROAD_STORE`.
        """
        self.close()
        self._store_url = url
        vars(self).pop("store", None)
        self._changed()

    def use_broker(self, url: str | Transport | None) -> None:
        """Point the bus at another broker, as `--broker` does.

        Args:
            url: A broker's URL or a `postroad.brokers.Transport`. None or "" takes the bus off every
                broker, and removes its bindings.

        Raises:
            DeclarationError: The argument is neither a URL nor a transport.
        """
        self._broker = checked_broker("" if url is None else url)
        if self._broker == "":
            self._bindings = {}
        self._changed()

    def use_polling(self, polling: Polling) -> None:
        """Change how callers wait for a reply or for backpressure. The test harness uses it to run handlers.

        Args:
            polling: Takes a timeout in seconds, and yields the delay before each poll until it is over.
        """
        self._polling = polling
        self._changed()

    @cached_property
    def store(self) -> Store:
        """The store, which is opened at first use. It is for Postroad's own modules."""
        return open_store(Address.of(self._store_url))

    @cached_property
    def sender(self) -> Sender:
        """The object behind `send`. It is for Postroad's own modules."""
        return Sender(self.application())

    def application(self) -> Application:
        """Assemble everything that a worker needs from this bus. It is for Postroad's own modules.

        Returns:
            A snapshot of the declarations, with a relay and an intake if there is a broker.

        Raises:
            DeclarationError: A broker's URL or a binding is invalid.
        """
        subscriptions, sources = self._linked(), self.sources
        extensions: list[Extension] = []
        if (routing := Routing(self._broker, self._bindings)).transports:
            from postroad.brokers.setup import broker_parts

            relay, links, extensions = broker_parts(self.name, routing, subscriptions)
            subscriptions, sources = [*subscriptions, relay], [*sources, *links]
        return Application(
            name=self.name,
            store=self.store,
            retention=self.retention,
            subscriptions=subscriptions,
            contract=self.contract,
            shard=str(routing.shard) if routing.shard else None,
            propagate=self.propagate,
            send_hooks=self._send_hooks,
            send_timeout=self.send_timeout,
            polling=self._polling,
            resources=self.resources,
            sources=sources,
            max_hops=self.max_hops,
            middleware=self._middleware_by_subscription(),
            extensions=extensions,
            openers=registry.openers(self._sessions, self._is_in_harness),
        )

    def _linked(self) -> list[Subscription]:
        subscriptions = list(self.subscriptions.values())
        for subscription in subscriptions:
            subscription.link(subscriptions)
        return subscriptions

    def _changed(self) -> None:
        vars(self).pop("sender", None)  # The next send then registers the changed declarations.


def _for_many(options: SendOptions) -> SendOptions:
    if options.get("id") is not None:
        raise InvalidMessage(
            "one id= for many messages would make them duplicates: declare id= on their type"
        )
    return options
