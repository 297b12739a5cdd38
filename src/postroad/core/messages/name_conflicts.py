"""A bus identifies a message type by its name alone, so two of its classes must not share a name."""

from collections.abc import Iterable

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.types import MessageType, is_message, message_type


def check_message_names(bus: str, types: Iterable[MessageType]) -> None:
    """Refuse two classes with one name."""
    known: dict[str, MessageType] = {}
    for declared in types:
        if (first := known.setdefault(declared.name, declared)).cls is not declared.cls:
            raise DeclarationError(_conflict_text(bus, first, declared))


def check_sent(bus: str, taken: MessageType, message: object) -> None:
    """Refuse a message that the bus's own handlers would decode as a different class, `taken`.

    A class with another version is allowed, because the handlers upcast its messages or wait for a deploy.
    """
    cls = type(message)
    if cls is taken.cls or not is_message(cls):
        return
    if not _is_redefinition(cls, taken.cls) and message_type(cls).version == taken.version:
        raise InvalidMessage(_conflict_text(bus, taken, message_type(cls)))


def _is_redefinition(first: type, second: type) -> bool:
    """Whether the classes are one declaration that ran twice, as in a notebook or a reloaded module."""
    one, other = ((cls.__qualname__, list(message_type(cls).json_names.items())) for cls in (first, second))
    return one == other


def _conflict_text(bus: str, first: MessageType, second: MessageType) -> str:
    one, other = (f"{each.cls.__module__}.{each.cls.__qualname__}" for each in (first, second))
    return (
        f"{one} and {other} are both declared as {first.name!r}, so the bus {bus!r} would decode one as "
        "the other: give one another name, or use the same class everywhere"
    )
