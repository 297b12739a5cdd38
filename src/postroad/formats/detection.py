"""Tells a file's format and encoding from its name and its first bytes."""

import codecs
import io
import os
import re
from pathlib import PurePath
from typing import IO, Any

from postroad.formats.records import UnreadableFile

_SUFFIXES = {
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm", ".xls"),
    "xml": (".xml", ".ubl"),
    "edifact": (".edi", ".edifact", ".edf"),
}
# One of UTF-32's marks begins with one of UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
_MAX_HEAD = 1024
# The separators after the tag tell an interchange from a CSV heading such as UNBILLED or UNA.
_INTERCHANGE = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:UNB\+|UNA(?:([^\w\s])(?!\1)[^\w\s][.,]|.{6}UNB))")


def format_of(name: str | os.PathLike[str], content: bytes = b"") -> str:
    """Tell a file's format. A file that begins with a UNA or UNB segment is EDIFACT, whatever its name.

    Args:
        name: A file name or path. With no suffix, as for standard input, the format is JSON.
        content: The file's bytes, or the first of them. Without them, the name alone decides.

    Returns:
        "json", "csv", "excel", "xml" or "edifact".

    Raises:
        UnreadableFile: The file is not EDIFACT, and its suffix is not that of a known format.
    """
    if _INTERCHANGE.match(content):
        return "edifact"
    suffix = PurePath(name).suffix.lower() or ".json"
    for format, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return format
    raise UnreadableFile(
        f"the suffix {suffix!r} names no known format: rename the file, "
        f"or give the `format` setting ({', '.join(_SUFFIXES)})"
    )


def marked_encoding(head: bytes) -> str | None:
    """The encoding that the file's byte-order mark names, if it has one."""
    return next((name for name, marks in _BYTE_ORDER_MARKS.items() if head.startswith(marks)), None)


def peek(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """Return the stream's first bytes, and a stream that still begins with them."""
    head = b""
    # Reading stops at the first line of text, so that a record from a slow pipe is not delayed.
    while line := stream.readline(_MAX_HEAD - len(head)):
        head += line
        if line.strip(b"\xef\xbb\xbf \t\r\n"):
            break
    if stream.seekable():
        stream.seek(stream.tell() - len(head))
        return head, stream
    return head, io.BufferedReader(_Prefixed(head, stream))


class _Prefixed(io.RawIOBase):
    """Reads `prefix`, and then the stream."""

    def __init__(self, prefix: bytes, stream: IO[bytes]) -> None:
        self._prefix = io.BytesIO(prefix)
        self._read = getattr(stream, "read1", stream.read)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._prefix.read(len(buffer)) or self._read(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)
