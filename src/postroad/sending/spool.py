"""Holds a file's messages on disk until the whole file is known to be readable."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

import msgspec

from postroad.core.messages.chunks import chunked
from postroad.core.messages.outgoing import Outgoing

_IN_MEMORY = 4 * 1024 * 1024
_decode = msgspec.msgpack.Decoder(list[Outgoing]).decode


def new() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY)


def fill(spool: IO[bytes], messages: Iterable[Outgoing]) -> None:
    """Replace the spool's content with `messages`."""
    spool.seek(0)
    spool.truncate()
    for chunk in chunked(messages):
        packed = msgspec.msgpack.encode(chunk)
        spool.write(len(packed).to_bytes(8))
        spool.write(packed)


def chunks(spool: IO[bytes]) -> Iterator[list[Outgoing]]:
    spool.seek(0)
    while size := spool.read(8):
        yield _decode(spool.read(int.from_bytes(size)))
