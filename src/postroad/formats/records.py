"""The settings, records and errors that all readers share."""

import codecs
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, TextIO, TypedDict

import msgspec

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.envelope import Envelope
from postroad.formats.edifact import EdifactMessage


class UnreadableFile(InvalidMessage):
    """A file cannot be read, or not past some point. The records yielded before the error are valid."""


class Record(msgspec.Struct, gc=False):
    """One record of a file. Exactly one of `body`, `envelope` and `problem` is set.

    Attributes:
        number: The line, row or segment where the record starts, from 1.
        unit: What `number` counts: "line", "row" or "segment".
        body: The record as compact JSON, which is the same on every read.
        message: The validated instance, if a message class was given.
        envelope: The record as an envelope, if it is a CloudEvent.
        problem: What is wrong with the record.
        column: The heading of the cell that has the problem.
        raw: The original content of a record that has a problem.
    """

    number: int
    unit: str
    body: bytes | None = None
    message: Any = None
    envelope: Envelope | None = None
    problem: str | None = None
    column: str | None = None
    raw: bytes | None = None

    @property
    def place(self) -> str:
        """The record's location for an error message, such as `line 7` or `row 3, column "Quantity"`."""
        column = "" if self.column is None else f', column "{self.column}"'
        return f"{self.unit} {self.number}{column}"


class ReadSettings(TypedDict, total=False):
    """The keyword arguments of the functions that read files. A reader ignores other formats' settings.

    Attributes:
        format: "json", "csv", "excel", "xml" or "edifact". By default `format_of` decides.
        encoding: The text encoding. By default it is UTF-8, or what an XML or EDIFACT file declares.
            In CSV and JSON, a byte-order mark takes precedence.
        separator: The character between CSV cells. By default it is detected from the header.
        decimal: The decimal mark, "." or ",". By default it is inferred from the first 1,000 rows.
        date_order: "dmy", "mdy" or "ymd". By default it is inferred from the first 1,000 rows.
        sheet: The name of the Excel sheet. By default it is the only visible one that has the columns.
        columns: Maps a field's name to its column's heading, or to its XML path.
        element: The name of the XML element that is a record.
        translate: A function that turns an `EdifactMessage` into an instance of the message class.
    """

    format: str | None
    encoding: str | None
    separator: str | None
    decimal: str | None
    date_order: str | None
    sheet: str | None
    columns: Mapping[str, str]
    element: str | None
    translate: Callable[[EdifactMessage], Any] | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The `ReadSettings` with their defaults, validated.

    Raises:
        DeclarationError: A setting has an invalid value.
    """

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    element: str | None = None
    translate: Callable[[EdifactMessage], Any] | None = None

    def __post_init__(self) -> None:
        for name, choices in (
            ("format", ("json", "csv", "excel", "xml", "edifact")),
            ("decimal", (".", ",")),
            ("date_order", ("dmy", "mdy", "ymd")),
        ):
            if getattr(self, name) not in (None, *choices):
                listed = " or ".join(map(repr, choices))
                raise DeclarationError(f"the `{name}` setting is {getattr(self, name)!r}: use {listed}")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise DeclarationError(
                f"the `separator` setting is {self.separator!r}: use one character, as ';'"
            )
        try:
            "".encode(self.codec)
        except LookupError:
            raise DeclarationError(
                f"the `encoding` setting is {self.encoding!r}: use a name such as cp1252 or utf-16"
            ) from None

    @property
    def codec(self) -> str:
        """The name of the Python codec for `encoding`. For UTF-8 it also skips a byte-order mark."""
        name = codecs.lookup(self.encoding or "utf-8").name
        return "utf-8-sig" if name == "utf-8" else name


def undecodable(settings: Settings) -> str:
    return (
        f"the text is not {settings.encoding or 'UTF-8'}: save the file as UTF-8, "
        "or name its encoding in the `encoding` setting, such as cp1252, cp1251 or utf-16"
    )


def read_whole(stream: IO[bytes], limit: int) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        if content.tell() > limit:
            raise UnreadableFile(f"the file is over the limit of {limit >> 20} MiB for its format: split it")
    return content.getvalue()


@contextmanager
def as_text(
    stream: IO[bytes], settings: Settings, *, errors: str = "strict", newline: str | None = None
) -> Iterator[TextIO]:
    """Wrap the stream as text, and leave it open afterwards because it belongs to the caller."""
    text = io.TextIOWrapper(stream, settings.codec, errors, newline)
    try:
        yield text
    except UnicodeError:
        raise UnreadableFile(undecodable(settings)) from None
    finally:
        if not stream.closed:
            text.detach()
