"""Finds the blobs that a store points to, by their references' text.

Sending and settling keep no count, so they cost no more, and a reference is found however it was
copied: into another message, a header, or a pattern's state.
"""

import re
from threading import Event

from postroad.stores.protocol import Store

PREFIX = "postroad-blob:sha256:"

REFERENCE = re.compile(f"{PREFIX}([0-9a-f]{{64}})")
_MENTION = re.compile(REFERENCE.pattern.encode())


def referenced(store: Store, stop: Event) -> set[str] | None:
    """The checksums, or None if it was stopped."""
    found: set[str] = set()
    for contents in store.log.contents_containing(PREFIX):
        if stop.is_set():
            return None
        found.update(checksum.decode() for content in contents for checksum in _MENTION.findall(content))
    return found
