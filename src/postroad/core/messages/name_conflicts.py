"""A bus knows a message by its name alone, so two of its classes must not share one."""

from collections.abc import Iterable

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.types import MessageType, is_message, message_type


def check_message_names(bus: str, types: Iterable[MessageType]) -> None:
    """Refuse two classes with one name."""
    known: dict[str, MessageType] = {}
    for declared in types:
        if (first := known.setdefault(declared.name, declared)).cls is not declared.cls:
            raise DeclarationError(_clash(bus, first, declared))


def check_sent(bus: str, taken: MessageType, message: object) -> None:
    """Refuse a message that the bus's own handlers would decode as another class, `taken`.

    An older version is upcast.
    """
    cls = type(message)
    if cls is taken.cls or not is_message(cls):
        return
    if not _is_copy(cls, taken.cls) and message_type(cls).version == taken.version:
        raise InvalidMessage(_clash(bus, taken, message_type(cls)))


def _is_copy(first: type, second: type) -> bool:
    """Whether it is one declaration that has run twice, as in a notebook or a module that is reloaded."""
    one, other = ((cls.__qualname__, list(message_type(cls).json_names.items())) for cls in (first, second))
    return one == other


def _clash(bus: str, first: MessageType, second: MessageType) -> str:
    one, other = (f"{each.cls.__module__}.{each.cls.__qualname__}" for each in (first, second))
    return (
        f"{one} and {other} are both declared as {first.name!r}, so the bus {bus!r} would decode one as "
        "the other: give one another name, or use the same class everywhere"
    )
