"""The `Workflow` through which a workflow's function acts and waits."""

import sys
from asyncio import CancelledError
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import wraps
from types import NoneType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, Unpack, cast, overload

from postroad.core.durations import Duration, seconds, timestamp
from postroad.core.errors import CodecUnavailable, InvalidMessage
from postroad.core.handlers.functions import union_members
from postroad.core.messages.outgoing import SendOptions
from postroad.core.messages.replies import UNTYPED_REPLY, Done, Fault, RequestFailed, RequestTimeout
from postroad.core.messages.types import message_type, type_named
from postroad.patterns.workflows.record import Recorded
from postroad.patterns.workflows.replay import Intent, Replay

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Reply = TypeVar("Reply")
Message = TypeVar("Message")
Method = TypeVar("Method", bound=Callable[..., Any])

_FAULT, _DONE = message_type(Fault), message_type(Done)


class _OtherReply(Exception):
    """The reply has another class than the function expects. Unlike an invalid body, it may catch that."""


def _awaited(method: Method) -> Method:
    """Lets the replay notice if the method's coroutine is never awaited."""

    @wraps(method)
    def call(flow: "Workflow", *arguments: Any, **named: Any) -> Any:
        flow._replay.waits.append((wait := method(flow, *arguments, **named), sys._getframe(1).f_lineno))
        return wait

    return cast(Method, call)


class Workflow:
    """All that a workflow's function may await, and its only way to send messages or read the time.

    If the workflow's conversation is cancelled, one wait raises `asyncio.CancelledError`. An invalid message
    or argument is not raised in the function: it makes a dead letter, and the workflow waits for the fix.

    Attributes:
        key: The workflow's key, which `by=` selects.
        correlation_id: The conversation that it belongs to, and so do all the messages that it sends.
        version: The `version=` that the workflow had when this one began.
    """

    def __init__(self, replay: Replay, key: str, correlation_id: str, version: int) -> None:
        self._replay = replay
        self.key = key
        self.correlation_id = correlation_id
        self.version = version

    @property
    def now(self) -> datetime:
        """The store's time in UTC when the last wait ended, or else when the workflow began."""
        return datetime.fromtimestamp(self._replay.now, UTC)

    def send(self, message: object, **options: Unpack[SendOptions]) -> str:
        """Send a message, once, and go on without waiting.

        Args:
            message: An instance of a declared message class, or an `Envelope`.
            **options: See `SendOptions`.

        Returns:
            The message's id.
        """
        call = self._replay.call(lambda: Intent("send", [message], options))
        return call.messages[0].id if call else ""

    @overload
    async def request(
        self,
        message: object,
        reply: "TypeForm[Reply]",
        *,
        timeout: Duration | None = None,
        **options: Unpack[SendOptions],
    ) -> Reply: ...

    @overload
    async def request(
        self,
        message: object,
        reply: Any = None,
        *,
        timeout: Duration | None = None,
        **options: Unpack[SendOptions],
    ) -> Any: ...

    @_awaited
    async def request(
        self,
        message: object,
        reply: Any = None,
        *,
        timeout: Duration | None = None,
        **options: Unpack[SendOptions],
    ) -> Any:
        """Send a command or document, and wait for what its handler or workflow returns.

        Args:
            message: The request.
            reply: The class that the reply must have, or a union. By default it may have any declared one.
            timeout: How long to wait. The request is then withdrawn, unless it has begun.
            **options: See `SendOptions`. `reply_to` is not allowed.

        Returns:
            The reply. If the handler returned nothing, that is None, which `reply` must then allow.

        Raises:
            RequestFailed: The request became a dead letter, was cancelled, or was a duplicate.
            TimeoutError: No reply came in time.
            InvalidMessage: The reply has another class.
        """
        replies = await self._wait(lambda: Intent("request", [message], options, due=self._after(timeout)))
        if replies is None:
            raise RequestTimeout(f"no reply to {type(message).__name__} came in time")
        [answer] = await self._decoded(replies, reply)
        if isinstance(answer, RequestFailed):
            raise answer
        return answer

    @overload
    async def gather(
        self,
        messages: Iterable[object],
        reply: "TypeForm[Reply]",
        *,
        timeout: Duration | None = None,
        return_exceptions: Literal[False] = False,
        **options: Unpack[SendOptions],
    ) -> list[Reply]: ...

    @overload
    async def gather(
        self,
        messages: Iterable[object],
        reply: "TypeForm[Reply]",
        *,
        timeout: Duration | None = None,
        return_exceptions: bool,
        **options: Unpack[SendOptions],
    ) -> list[Reply | RequestFailed | TimeoutError]: ...

    @overload
    async def gather(
        self,
        messages: Iterable[object],
        reply: Any = None,
        *,
        timeout: Duration | None = None,
        return_exceptions: bool = False,
        **options: Unpack[SendOptions],
    ) -> list[Any]: ...

    @_awaited
    async def gather(
        self,
        messages: Iterable[object],
        reply: Any = None,
        *,
        timeout: Duration | None = None,
        return_exceptions: bool = False,
        **options: Unpack[SendOptions],
    ) -> list[Any]:
        """Send several requests at once, and wait until each has been answered or has failed.

        Args:
            messages: The requests.
            reply: As for `request`.
            timeout: How long to wait for all of them. Those that have not begun are then withdrawn.
            return_exceptions: Put a `RequestFailed` or `TimeoutError` in the list, instead of raising it.
            **options: As for `request`, except `id`. They apply to every request.

        Returns:
            The replies, in the order of the requests.

        Raises:
            RequestFailed: A request became a dead letter, was cancelled, or was a duplicate.
            TimeoutError: A reply did not come in time.
            InvalidMessage: A reply has another class.
        """
        requests = list(messages)
        replies = await self._wait(lambda: Intent("gather", requests, options, due=self._after(timeout)))
        answers = await self._decoded(replies or [], reply)
        for answer in answers:
            if isinstance(answer, RequestFailed | RequestTimeout) and not return_exceptions:
                raise answer
        return answers

    @_awaited
    async def sleep(self, duration: Duration | datetime) -> None:
        """Wait for a while, or until a time.

        Args:
            duration: Seconds or a `timedelta`, counted from `now`. Or a `datetime` with a zone.
        """
        await self._wait(
            lambda: Intent("sleep", due=self._after(duration, "the time to sleep") or self._after(0))
        )

    @overload
    async def receive(
        self, cls: "TypeForm[Message]", *, timeout: Duration | datetime | None = None
    ) -> Message: ...

    @overload
    async def receive(self, cls: Any, *, timeout: Duration | datetime | None = None) -> Any: ...

    @_awaited
    async def receive(self, cls: Any, *, timeout: Duration | datetime | None = None) -> Any:
        """Wait for a message with this workflow's key. One that came earlier has been kept for this call.

        Args:
            cls: The message's class, or a union of classes.
            timeout: How long to wait, or until when.

        Returns:
            The oldest such message that has not been received yet.

        Raises:
            TimeoutError: None came in time.
        """

        def intent() -> Intent:
            names = [message_type(each).name for each in union_members(cls)]
            return Intent("receive", receives=names, due=self._after(timeout))

        if (messages := await self._wait(intent)) is None:
            raise TimeoutError(f"no {_names(cls)} came in time")
        return (await self._decoded(messages, cls))[0]

    def _after(self, duration: Duration | datetime | None, what: str = "timeout=") -> float | None:
        if isinstance(duration, datetime):
            return timestamp(what, duration, InvalidMessage)
        if duration is None:
            return None
        # `deadline - flow.now` may be negative.
        is_past = duration < timedelta(0) if isinstance(duration, timedelta) else duration < 0
        return self._replay.now + (0 if is_past else seconds(what, duration, InvalidMessage))

    async def _wait(self, intent: Callable[[], Intent]) -> list[Recorded | None] | None:
        """None after a timeout, except that a `gather` then has None for each missing reply."""
        self._replay.call(intent)
        result = await self._replay.result()
        if result.kind == "cancelled":
            raise CancelledError
        return None if result.kind == "timeout" else result.messages

    async def _decoded(self, messages: list[Recorded | None], expected: Any) -> list[Any]:
        try:
            return [_decode(each, expected) for each in messages]
        except _OtherReply as error:
            raise InvalidMessage(str(error)) from None
        except (InvalidMessage, CodecUnavailable) as error:
            self._replay.refuse(self._replay.at_this_step(error))
        await self._replay.result()  # It never returns after a refusal.
        return []


def _decode(message: Recorded | None, expected: Any) -> Any:
    if message is None:
        return RequestTimeout("a reply did not come in time")
    if message.type == _FAULT.name:
        return RequestFailed(message.decode(_FAULT))
    classes = union_members(expected)
    if message.type == _DONE.name and (expected is None or NoneType in classes):
        return None
    candidates = (
        [type_named(message.type)]
        if expected is None
        else [message_type(c) for c in classes if c is not NoneType]
    )
    for declared in candidates:
        if declared and (
            declared.name == message.type or (message.type == UNTYPED_REPLY and len(candidates) == 1)
        ):
            return message.decode(declared)
    got = "nothing" if message.type == _DONE.name else f"a {message.type!r}"
    wanted = "no class is declared for that" if expected is None else f"the code expects {_names(expected)}"
    raise _OtherReply(f"the reply is {got}, and {wanted}")


def _names(classes: Any) -> str:
    return " or ".join(each.__name__ for each in union_members(classes))
