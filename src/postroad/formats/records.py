"""What every reader takes and gives."""

import codecs
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any, TextIO

import msgspec

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.envelope import Envelope
from postroad.formats.edifact import EdifactMessage


class UnreadableFile(InvalidMessage):
    """A file cannot be read, or not past some point. Records given before it are sound."""


class Record(msgspec.Struct, gc=False):
    """One record of a file: its place, and its content or its problem.

    Exactly one of `body`, `envelope` and `problem` is set.
    """

    number: int  # of the line, row or segment where it starts, from 1
    unit: str  # "line", "row" or "segment"
    body: bytes | None = None  # compact JSON, the same on every read
    message: Any = None  # the validated instance, when a message class was given
    envelope: Envelope | None = None  # a CloudEvent
    problem: str | None = None
    column: str | None = None  # the heading of the cell at fault
    raw: bytes | None = None  # a record with a problem, as the file has it

    @property
    def place(self) -> str:
        """Such as `line 7` or `row 3, column "Quantity"`."""
        column = "" if self.column is None else f', column "{self.column}"'
        return f"{self.unit} {self.number}{column}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What a file does not say about itself. A reader ignores the settings of other formats."""

    format: str | None = None  # json, csv, excel, xml or edifact; unset, the file's name decides
    encoding: str | None = None  # unset: UTF-8, or what an XML or EDIFACT file declares
    separator: str | None = None
    decimal: str | None = None  # "." or ","
    date_order: str | None = None  # "dmy", "mdy" or "ymd"
    sheet: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # field name to heading, or to XML path
    element: str | None = None  # the XML element that is a record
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
    """The stream as text. It stays open, as it is the caller's."""
    text = io.TextIOWrapper(stream, settings.codec, errors, newline)
    try:
        yield text
    except UnicodeError:
        raise UnreadableFile(undecodable(settings)) from None
    finally:
        if not stream.closed:
            text.detach()
