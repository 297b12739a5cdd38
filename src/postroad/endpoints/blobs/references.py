"""Finds the blobs that a store refers to, by searching it for the text of their references.

There is no reference count, so sending and settling cost nothing extra. A reference is also found wherever it
was copied: into another message, a header, or a pattern's state.
"""

from threading import Event

from postroad.core.messages.blobs import PREFIX, mentioned_in
from postroad.stores.protocol import Store


def referenced(store: Store, stop: Event) -> set[str] | None:
    """The checksums of the referenced blobs, or None if `stop` interrupted the search."""
    found: set[str] = set()
    for contents in store.log.contents_containing(PREFIX):
        if stop.is_set():
            return None
        found |= mentioned_in(contents)
    return found
