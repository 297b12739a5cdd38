"""Keeps the records that share a broker's key in order, where their types derive other keys from the bodies.

A tombstone or an undecodable record has no such key, so it takes that of the record before it. If it comes
first, it keeps the broker's key, and later records take that key for as long as it is unfinished.
"""

from collections.abc import Sequence
from typing import NamedTuple

from postroad.core.messages.outgoing import Outgoing
from postroad.stores.log.key_aliases import Alias
from postroad.stores.protocol import Store


class Keyed(NamedTuple):
    message: Outgoing  # Its key is None if the body gave none.
    place: str
    record_key: str


Aliases = dict[tuple[str, str], Alias]


def read_aliases(store: Store, records: Sequence[Keyed]) -> Aliases:
    return store.key_aliases.read({(each.place, each.record_key) for each in records})


def align_keys(records: Sequence[Keyed], before: Aliases) -> Aliases:
    """Set the keys of the messages, and return the aliases to write."""
    aliases = dict(before)
    for message, place, record_key in records:
        alias = aliases.get((place, record_key))
        if message.key is not None and not (alias and alias.while_unfinished):
            aliases[place, record_key] = Alias(message.key, latest=message.id)
        elif alias and not alias.while_unfinished:
            message.key = alias.key
            aliases[place, record_key] = Alias(alias.key, latest=message.id)
        else:
            message.key = record_key
            aliases[place, record_key] = Alias(record_key, message.id, message.id)
    return {name: each for name, each in aliases.items() if each is not before.get(name)}
