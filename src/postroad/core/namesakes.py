"""A bus knows a message by its name alone, so two of its classes must not share one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages import MessageType

if TYPE_CHECKING:
    from postroad.core.subscription import Subscription

# By the name of each bus, the types that its subscriptions take.
_taken: dict[str, dict[str, MessageType]] = {}


def check_message_names(bus: str, subscriptions: Sequence["Subscription"]) -> None:
    """Refuse two classes with one name among all that the subscriptions take and return."""
    known: dict[str, MessageType] = {}
    for subscription in subscriptions:
        for declared in _types_of(subscription):
            if (first := known.setdefault(declared.name, declared)).cls is not declared.cls:
                raise DeclarationError(_clash(bus, first, declared))
    _taken[bus] = {name: each for one in subscriptions for name, each in one.inputs.types.items()}


def check_sent(bus: str, declared: MessageType) -> None:
    """Refuse a class that the bus's own handlers would decode as another. An older version is upcast."""
    taken = _taken[bus].get(declared.name, declared) if bus in _taken else declared
    if taken.cls is not declared.cls and taken.version == declared.version:
        raise InvalidMessage(_clash(bus, taken, declared))


def _types_of(subscription: "Subscription") -> Iterator[MessageType]:
    yield from subscription.inputs.types.values()
    for function in subscription.functions:
        with suppress(DeclarationError):  # a return type may be imported only for the type checker
            yield from function.sends


def _clash(bus: str, first: MessageType, second: MessageType) -> str:
    one, other = (f"{each.cls.__module__}.{each.cls.__qualname__}" for each in (first, second))
    return (
        f"{one} and {other} are both declared as {first.name!r}, so the bus {bus!r} would decode one as "
        "the other: give one another name, or use the same class everywhere"
    )
