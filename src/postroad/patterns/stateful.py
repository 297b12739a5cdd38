"""What the stateful patterns share: correlation keys and timers."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, TypeAlias

import msgspec

from postroad.core import limits
from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.envelope import Headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.keys import key_text
from postroad.core.messages.outgoing import CLEANUP, Outgoing, add_headers, follow
from postroad.core.messages.topics import PRIVATE, private_channel
from postroad.core.messages.types import MessageType
from postroad.core.runs.settlement import CANCEL_NOTICE, CANCELLED_MARK, IGNORES_CANCEL
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.content_types import JSON
from postroad.core.subscriptions.inputs import Route
from postroad.core.subscriptions.subscription import Subscription

# The name of a field, a tuple of names, or a function of the message.
Selector: TypeAlias = str | tuple[str, ...] | Callable[[Any], Any]
Getter: TypeAlias = Callable[[Any], Any]

TIMER, CANCEL, ABORT, SKIP_GAP = "postroad.timer", "postroad.cancel", "postroad.abort", "postroad.skip-gap"


class Timer(msgspec.Struct, frozen=True):
    key: str
    name: str


class Cancel(msgspec.Struct, frozen=True):
    """Tells a pattern that the conversation of one of its keys is cancelled."""

    key: str


class Abort(msgspec.Struct, frozen=True):
    """An operator's request to abort one process instance or workflow, and no later one of its key."""

    key: str
    instance: str


class SkipGap(msgspec.Struct, frozen=True):
    """An operator's request that a sequence go on at `resume_at`, if it still awaits the number `first`."""

    key: str
    first: int
    resume_at: int


# Control messages are for the pattern itself, and never reach the application's code.
CONTROL_TYPES: dict[str, type] = {TIMER: Timer, CANCEL: Cancel, ABORT: Abort, SKIP_GAP: SkipGap}
CONTROL_CLASSES = frozenset(CONTROL_TYPES.values())


class Stateful(Subscription):
    """A pattern with state per key. Its timers and replies come on a private channel, in the same queue."""

    keeps_state = True

    def routes(self, bus: str) -> list[Route]:
        # Replies that are addressed to the subscription's former name may still be in flight.
        former = self.options.was and self.options.was.rpartition("/")
        names = [(bus, self.name), *([(former[0] or bus, former[2])] if former else [])]
        return [
            *self.inputs.routes,
            *(Route(private_channel(*name), "handler") for name in dict.fromkeys(names)),
        ]

    def private_channel(self, work: UnitOfWork) -> str:
        return private_channel(work.scope.bus, self.name)

    def decode(self, delivery: Delivery) -> Any:
        if cls := CONTROL_TYPES.get(delivery.type):
            return msgspec.json.decode(delivery.body or b"", type=cls)
        return super().decode(delivery)

    def admits(self, message: Any) -> bool:
        return type(message) in CONTROL_CLASSES or super().admits(message)

    def ordering_key(self, delivery: Delivery, message: Any) -> str:
        key = message.key if type(message) in CONTROL_CLASSES else self.key_of(delivery, message)
        return limits.check_text("correlation key", key)

    def key_of(self, delivery: Delivery, message: Any) -> str:
        raise NotImplementedError

    def start_timer(self, work: UnitOfWork, due: float, name: str = "timeout") -> Outgoing:
        """Send a delayed `Timer` for this key. The caller saves its id, to recognise stale timers later."""
        timer = self._to_itself(work, TIMER, Timer(work.key, name))
        if due > work.delivery.claimed_at:
            timer.delay, timer.hops = due - work.delivery.claimed_at, 0
        return work.add(timer)

    def follow_cancellation(self, work: UnitOfWork) -> None:
        """Have a `Cancel` sent to this key if the current message's conversation is cancelled."""
        notice = self._to_itself(work, CANCEL, Cancel(work.key))
        notice.cause = None  # The cause may be pruned long before this is sent. A trace goes by its id.
        work.pass_on(notice)
        add_headers(notice, {CLEANUP: True})
        is_compensation = CLEANUP in work.delivery.headers
        work.set_cancel_notice(
            IGNORES_CANCEL if is_compensation else msgspec.json.encode(notice), notice.correlation_id
        )

    async def may_proceed(self, work: UnitOfWork) -> bool:
        """Whether the message may take effect. If its key is cancelled, it waits for the `Cancel`."""
        notice = await work.get_state(CANCEL_NOTICE) or IGNORES_CANCEL
        is_cancelled = notice.startswith(CANCELLED_MARK)
        if type(work.message) is not Cancel:
            work.is_guarded = notice != IGNORES_CANCEL and not is_cancelled
            if is_cancelled:
                work.park(CANCEL_NOTICE)
            return not is_cancelled
        if is_cancelled:
            work.set_cancel_notice(notice.removeprefix(CANCELLED_MARK), work.delivery.correlation_id)
            work.wake(CANCEL_NOTICE)
        else:
            work.skip()
        return is_cancelled

    def _to_itself(self, work: UnitOfWork, type: str, message: object) -> Outgoing:
        outgoing = to_pattern(work.scope.bus, self.name, work.key, type, message)
        follow(outgoing, work.delivery)
        return outgoing

    def requester(self, delivery: Delivery) -> Headers:
        """Return the return address of an earlier request that this message's run would have answered."""
        return {}

    def dead_letter_messages(self, bus: str, delivery: Delivery, transition: Transition) -> list[Outgoing]:
        if transition.reason in ("failed", "crashed"):
            with suppress(InvalidMessage, msgspec.DecodeError):
                delivery = with_headers(delivery, {**delivery.headers, **self.requester(delivery)})
        return super().dead_letter_messages(bus, delivery, transition)

    def duration(self, option: str, given: Duration) -> float:
        value = seconds(f"{self.name}: {option}=", given, DeclarationError)
        self.require(value, f"{option}= must be more than zero")
        return value

    def getter(self, option: str, selector: Selector, types: Iterable[MessageType] | None = None) -> Getter:
        if callable(selector):
            return selector
        names = _names(selector)
        self.require(names, f"{option}= takes a field's name, several, or a function of the message")
        for declared in self.inputs.types.values() if types is None else types:
            for name in names:
                self.require(
                    name in declared.json_names or hasattr(declared.cls, name),
                    f"{declared.cls.__name__} has no field {name!r} for {option}=: "
                    f"choose from {', '.join(declared.json_names)}",
                )
        return attrgetter(*names)

    def is_declared_key(self, selector: Selector) -> bool:
        """Whether the selector is the declared key of every input type, so that no message needs rekeying."""
        return not (callable(selector) or self.inputs.takes_envelopes) and all(
            declared.key_fields == _names(selector) for declared in self.inputs.types.values()
        )

    def peek(self, delivery: Delivery, getter: Getter) -> Any:
        """Read a value for `state_parts`. An error gives None, and is reported when the message runs."""
        if not delivery.crash_count and delivery.type not in CONTROL_TYPES:
            with suppress(Exception):
                return getter(self.decode(delivery))
        return None


def to_pattern(bus: str, subscription: str, key: str, type: str, message: object) -> Outgoing:
    """A timer or another control message for one key of a pattern."""
    channel, body = private_channel(bus, subscription), msgspec.json.encode(message)
    return Outgoing(new_id(), channel, type, "command", bus, bus, key, 1, body, JSON, local=True)


def _names(selector: object) -> tuple[str, ...]:
    names = tuple(selector) if isinstance(selector, tuple | list) else (selector,)
    return names if all(isinstance(name, str) for name in names) else ()


def is_private_channel(delivery: Delivery) -> bool:
    return delivery.channel.startswith(PRIVATE)


def correlation_key(value: object) -> str:
    values: Sequence[object] = value if isinstance(value, tuple) else (value,)
    if not values or any(each is None or each == "" for each in values):
        raise InvalidMessage("its correlation key is missing: give the field that by= names a value")
    return key_text(value) or ""


def whole_number(what: str, value: object, least: int, most: int = 2**63 - 1) -> int:
    if type(value) is not int:
        raise InvalidMessage(f"its {what} must be a whole number, not {value!r:.80}")
    if not least <= value <= most:
        raise InvalidMessage(f"its {what} is {value}, and must be from {least} to {most:,}")
    return value


def queued_at(delivery: Delivery) -> float:
    """Return when a message took its place in the queue. An operator may have run a delayed one early."""
    return min(delivery.due_at, delivery.claimed_at) if delivery.due_at else delivery.accepted_at


def is_late(deadline: float, delivery: Delivery) -> bool:
    """Whether a message was accepted after the deadline.

    A message that an operator has edited is not late. Its copy was accepted recently, but it keeps the
    original's position in the queue, which was ahead of the timer.
    """
    return deadline < delivery.accepted_at and delivery.position >= delivery.message


def with_headers(delivery: Delivery, headers: Headers) -> Delivery:
    """Copy a delivery with other headers, for the messages that it causes to inherit."""
    encoded = limits.encode_headers(headers) if headers else None
    return msgspec.structs.replace(delivery, encoded_headers=encoded)
