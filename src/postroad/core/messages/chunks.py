"""Splits a stream of messages into chunks, to bound memory and the size of one SQL statement."""

from collections.abc import Iterable, Iterator

from postroad.core.messages.outgoing import Outgoing

_MAX_MESSAGES = 2000
_MAX_BYTES = 8 * 1024 * 1024


def chunked(messages: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
    chunk: list[Outgoing] = []
    size = 0
    for message in messages:
        if message.replaces and chunk:  # A store takes each replacement by itself.
            yield chunk
            chunk, size = [], 0
        chunk.append(message)
        size += len(message.body or b"") + len(message.headers or "")
        if len(chunk) == _MAX_MESSAGES or size >= _MAX_BYTES or message.replaces:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
