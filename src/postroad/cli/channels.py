"""Finds the types that a channel named on the command line carries."""

import difflib

from postroad.bus import Bus
from postroad.cli.operating import operations
from postroad.core.errors import DeclarationError
from postroad.core.messages import topics
from postroad.core.messages.types import MessageType, type_named
from postroad.sending.file_messages import types_on


def channel_types(bus: Bus, channel: str, type_name: str | None) -> list[MessageType]:
    """Refuses a channel that nothing is known of, since a slip of the pen would send a file nowhere."""
    if type_name is not None:
        if not (named := type_named(type_name)):
            raise DeclarationError(f"the application declares no type {type_name!r}: import its class there")
        return [named]
    if types := types_on(topics.check_channel(channel), bus.subscriptions.values()):
        return types
    bus.register()
    known = operations(bus.store).overview.topics()
    if carried := known.get(channel):
        raise DeclarationError(
            f"{channel} carries {carried}, which this application does not declare: import its class, "
            "so that the records get their keys and ids"
        )
    if not any(topic == channel or topics.matches(topic, channel) for topic in known):
        close = difflib.get_close_matches(channel, known, 1)
        remedy = f"did you mean {close[0]}?" if close else "declare a type with that name, or a handler on it"
        raise DeclarationError(f"no type is named {channel!r}, and no handler takes it: {remedy}")
    return []
