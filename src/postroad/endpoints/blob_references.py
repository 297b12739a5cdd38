"""Finds the blobs that a store points to, by their references' text.

Sending and settling keep no count, so they cost no more, and a reference is found however it was
copied: into another message, a header, or a pattern's state.
"""

import re
from collections.abc import Iterator
from threading import Event
from typing import Any

from postroad.stores.protocol import Store
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

PREFIX = "postroad-blob:sha256:"
STEP = 1000

REFERENCE = re.compile(f"{PREFIX}([0-9a-f]{{64}})")
_MENTION = re.compile(REFERENCE.pattern.encode())


def referenced(store: Store, stop: Event) -> set[str] | None:
    """The checksums, or None if it was stopped."""
    found: set[str] = set()
    for contents in _pages(store):
        if stop.is_set():
            return None
        for content in filter(None, contents):
            text = content.encode() if isinstance(content, str) else content
            found.update(checksum.decode() for checksum in _MENTION.findall(text))
    return found


def buses(store: Store) -> list[str]:
    return [name for (name,) in _ask(store, QUERIES.buses)]


def _pages(store: Store) -> Iterator[list[Any]]:
    """References move on while this looks, from the log to state and back, so it ends on the log's tail."""
    reached = 0
    for is_first_pass in (True, False):
        while last := _ask(store, QUERIES.end_of_page, after=reached, step=STEP)[0][0]:
            rows = _ask(store, QUERIES.messages, after=reached, last=last)
            yield [content for row in rows for content in row]
            reached = last
        place = {"subscription": -1, "key": "", "part": ""}
        while is_first_pass and (rows := _ask(store, QUERIES.state, step=STEP, **place)):
            yield [value for *_, value in rows]
            place = dict(zip(place, rows[-1], strict=False))


def _ask(store: Store, query: str, **parameters: object) -> list[Any]:
    # The one thing here that the shared dialect lacks: a search within bytes.
    search = r"instr(\1, :prefix)" if store.address.dialect == "sqlite" else r"position(:prefix in \1)"
    with store.reading() as sql:
        native = re.sub(r"mention_in\((\w+)\)", search, query)
        return list(sql(native, prefix=PREFIX.encode(), like=f"%{PREFIX}%", **parameters))
