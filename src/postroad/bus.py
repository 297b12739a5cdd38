"""The facade."""

from collections.abc import Iterable
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar, Unpack, overload

from postroad.brokers.protocol import Place
from postroad.brokers.wiring import Binding, Wiring
from postroad.core.address import Address
from postroad.core.coroutines import AWAITING, BLOCKING, run_now
from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.contract import Contract
from postroad.core.handlers.subscription import Subscription
from postroad.core.messages.headers import SendHook, SendHooks, checked_propagate
from postroad.core.messages.outgoing import SendOptions
from postroad.core.messages.topics import check_channel, check_topic, is_pattern
from postroad.core.messages.types import MessageType, message_type
from postroad.handlers import Handlers
from postroad.sending.polling import Polling, poll_with_backoff
from postroad.sending.requester import Request
from postroad.sending.sender import Sender
from postroad.stores.opening import open_store
from postroad.stores.protocol import Store
from postroad.worker.application import Application
from postroad.worker.middleware.protocol import Extension

Reply = TypeVar("Reply")
Hook = TypeVar("Hook", bound=SendHook)


class Bus(Handlers):
    """One service's handlers, and its way to send. It does no I/O until it is first used.

    `store` is a `sqlite:///` or `postgresql://` URL; unset, it comes from `POSTROAD_STORE`.
    `broker` is an `amqp://` or `kafka://` URL; unset, it comes from `POSTROAD_BROKER`, and "" is none.
    Finished messages are kept, and their repeats recognised, for `retention`.
    A send to a subscription at its `max_pending` waits for `send_timeout`, and then raises `Overloaded`.
    A handler that would take a chain of messages past `max_hops` gets a dead letter instead.
    The headers named in `propagate` pass from a message to all that it causes.
    """

    def __init__(
        self,
        name: str,
        store: str | None = None,
        broker: str | None = None,
        *,
        retention: Duration = timedelta(days=7),
        send_timeout: Duration = 30.0,
        max_hops: int = 1000,
        propagate: Iterable[str] = (),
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
        self._send_hooks: SendHooks | None = None
        self._polling: Polling = poll_with_backoff
        self._store_url = store
        self._broker_url = broker
        self._bindings: dict[str, Binding] = {}
        self._sends: list[MessageType] | None = None

    def send(self, message: object, *, tx: Any = None, **options: Unpack[SendOptions]) -> str:
        """Store a message, and return its id.

        With `tx`, an open connection or session on the store's database, the message commits or
        rolls back with that. Inside a handler it joins the handler's commit.
        """
        return self.sender.send((message,), tx, options)[0]

    def send_many(
        self, messages: Iterable[object], *, tx: Any = None, **options: Unpack[SendOptions]
    ) -> list[str]:
        """Store messages in order, in one transaction, and return their ids."""
        return self.sender.send(messages, tx, _for_many(options))

    async def asend(self, message: object, *, tx: Any = None, **options: Unpack[SendOptions]) -> str:
        return (await self.sender.asend((message,), tx, options))[0]

    async def asend_many(
        self, messages: Iterable[object], *, tx: Any = None, **options: Unpack[SendOptions]
    ) -> list[str]:
        return await self.sender.asend(messages, tx, _for_many(options))

    @overload
    def request(
        self, message: object, reply: type[Reply], *, timeout: Duration = 30, **options: Unpack[SendOptions]
    ) -> Reply: ...

    @overload
    def request(self, message: object, *, timeout: Duration = 30, **options: Unpack[SendOptions]) -> Any: ...

    def request(
        self,
        message: object,
        reply: type | None = None,
        *,
        timeout: Duration = 30,
        **options: Unpack[SendOptions],
    ) -> Any:
        """Send a command or document, and wait for what its handler returns.

        Raises `RequestFailed` if it becomes a dead letter, and `RequestTimeout` if nothing comes in time.
        """
        return run_now(Request(self.sender, message, reply, timeout, options).run(BLOCKING))

    @overload
    async def arequest(
        self, message: object, reply: type[Reply], *, timeout: Duration = 30, **options: Unpack[SendOptions]
    ) -> Reply: ...

    @overload
    async def arequest(
        self, message: object, *, timeout: Duration = 30, **options: Unpack[SendOptions]
    ) -> Any: ...

    async def arequest(
        self,
        message: object,
        reply: type | None = None,
        *,
        timeout: Duration = 30,
        **options: Unpack[SendOptions],
    ) -> Any:
        return await Request(self.sender, message, reply, timeout, options).run(AWAITING)

    def on_send(self, function: Hook) -> Hook:
        """Call a function with the envelope of every message that this bus sends, for headers to add.

        It runs in the sender's context. A header that was given or propagated stays as it is.
        """
        self._send_hooks = SendHooks([*(self._send_hooks.hooks if self._send_hooks else ()), function])
        self._changed()
        return function

    def sends(self, *classes: type) -> None:
        """List, for the contract, the types that go out by `send` and so appear in no return annotation.

        Without a list, those are all the declared types that no subscription takes or returns.
        """
        self._sends = [*(self._sends or ()), *map(message_type, classes)]

    def contract(self) -> Contract:
        return Contract.of(self.name, self._linked(), self._sends)

    def bind(self, channel: type | str, place: Place | None = None, *, broker: str | None = None) -> None:
        """Carry a message type or channel in another system's `Queue`, `Exchange` or `Topic`.

        With `broker`, it travels on that one instead of the bus's own. A pattern takes only that.
        """
        topic = check_topic(channel) if isinstance(channel, str) else message_type(channel).name
        if place is not None and (is_pattern(topic) or not isinstance(place, Place)):
            raise DeclarationError(
                f"cannot bind {topic!r} to {place!r}: bind one channel to a Queue, Exchange or Topic"
            )
        if self._bindings.get(topic, (place, broker)) != (place, broker):
            raise DeclarationError(f"{topic!r} is bound twice: keep one")
        self._bindings = self._bindings | {topic: Binding(place, broker)}
        self._changed()

    def register(self) -> None:
        """Migrate the store and register the subscriptions now, instead of at first use."""
        self.sender.register()

    def close(self) -> None:
        """Close the bus's idle connections. It opens new ones if it is used again."""
        if "store" in vars(self):
            self.store.close()

    def use_store(self, url: str | None) -> None:
        """Point the bus at another store, as `--store` does."""
        self.close()
        self._store_url = url
        vars(self).pop("store", None)
        self._changed()

    def use_broker(self, url: str | None) -> None:
        """Point the bus at another broker, as `--broker` does. None takes it off every broker."""
        self._broker_url = url or ""
        if not url:
            self._bindings = {}
        self._changed()

    def use_polling(self, polling: Polling) -> None:
        """Change how callers wait for a reply or for room. The test harness runs the handlers meanwhile."""
        self._polling = polling
        self._changed()

    @cached_property
    def store(self) -> Store:
        return open_store(Address.of(self._store_url))

    @cached_property
    def sender(self) -> Sender:
        return Sender(self.application())

    def application(self) -> Application:
        subscriptions, sources = self._linked(), self.sources
        extensions: list[Extension] = []
        if (wiring := Wiring(self._broker_url, self._bindings)).urls:
            from postroad.brokers.setup import broker_parts

            relay, links, extensions = broker_parts(self.name, wiring, subscriptions)
            subscriptions, sources = [*subscriptions, relay], [*sources, *links]
        return Application(
            name=self.name,
            store=self.store,
            retention=self.retention,
            subscriptions=subscriptions,
            contract=self.contract,
            shard=str(wiring.share) if wiring.share else None,
            propagate=self.propagate,
            send_hooks=self._send_hooks,
            send_timeout=self.send_timeout,
            polling=self._polling,
            resources=self.resources,
            sources=sources,
            max_hops=self.max_hops,
            middleware=self._middleware_by_subscription(),
            extensions=extensions,
        )

    def _linked(self) -> list[Subscription]:
        subscriptions = list(self.subscriptions.values())
        for subscription in subscriptions:
            subscription.link(subscriptions)
        return subscriptions

    def _changed(self) -> None:
        vars(self).pop("sender", None)  # so that the next send registers anew


def _for_many(options: SendOptions) -> SendOptions:
    if options.get("id") is not None:
        raise InvalidMessage("one id= for many messages would make them repeats: declare id= on their type")
    return options
