"""The entry points for reading a file of any format."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from typing import IO, TypeAlias, TypeVar, Unpack
from xml.etree.ElementTree import Element

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.formats.cloudevents import to_structured
from postroad.formats.detection import format_of, marked_encoding, peek
from postroad.formats.fields import type_of
from postroad.formats.json_integers import with_integers
from postroad.formats.json_reader import read_json
from postroad.formats.records import ReadSettings, Record, Settings

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str] | IO[bytes] | bytes
_Reader: TypeAlias = Callable[[IO[bytes], type | None, Settings], Iterator[Record]]

_LONG_FLOAT = re.compile(rb"\.0(?<=\d{16}\.0)").search  # Searching for the point first is faster.


def read_records(
    file: File,
    message: type | None = None,
    *,
    name: str = "",
    channel: str = "",
    **settings: Unpack[ReadSettings],
) -> Iterator[Record]:
    """Stream a file's records. A bad record is yielded with its problem, and reading continues.

    Args:
        file: A path, a binary stream or bytes. A stream is left open.
        message: A dataclass, Struct or Pydantic model to validate each record against.
        name: The file name of a stream or bytes. Its suffix gives the format, unless the file is EDIFACT.
        channel: The channel to put in the envelopes of CloudEvents.
        **settings: The fields of `ReadSettings`, such as `encoding` or `columns`.

    Yields:
        A `Record` for each record, in the file's order.

    Raises:
        UnreadableFile: Reading cannot continue. The records yielded before are valid.
        DeclarationError: A setting has an invalid value.
        OSError: The file cannot be opened or read.
    """
    chosen = Settings(**settings)
    with _opened(file) as stream:
        head, stream = peek(stream)
        path = name or (file if isinstance(file, str | os.PathLike) else "")
        format = chosen.format or format_of(path, head)
        if format in ("csv", "json") and (marked := marked_encoding(head)):
            # Excel saves in the system's code page or in marked UTF-8, so one partner may send both.
            chosen = replace(chosen, encoding=marked)
        if format == "json":
            records = read_json(stream, chosen, channel)
            yield from records if message is None else _validated(records, message)
        else:
            yield from _reader(format)(stream, message, chosen)


def read_messages(
    file: File, message: type[T], *, name: str = "", **settings: Unpack[ReadSettings]
) -> Iterator[T]:
    """Stream a file as instances of a class, and stop at the first bad record.

    Args:
        file: A path, a binary stream or bytes. A stream is left open.
        message: A dataclass, Struct or Pydantic model.
        name: The file name of a stream or bytes. Its suffix gives the format, unless the file is EDIFACT.
        **settings: The fields of `ReadSettings`, such as `encoding` or `columns`.

    Yields:
        An instance of `message` for each record.

    Raises:
        InvalidMessage: A record is bad, or the file is unreadable. The error says where.
        DeclarationError: A setting has an invalid value.
        OSError: The file cannot be opened or read.
    """
    for record in read_records(file, message, name=name, **settings):
        if record.problem is not None:
            raise InvalidMessage(f"{record.place}: {record.problem}")
        yield record.message


def read_xml(file: File, *, encoding: str | None = None) -> Element:
    """Parse a whole XML document, without expanding entities.

    Args:
        file: A path, a binary stream or bytes.
        encoding: Overrides the encoding that the document declares.

    Returns:
        The root element. Tags and attributes have local names, without namespaces.

    Raises:
        UnreadableFile: The document is malformed, declares entities or is over a limit.
    """
    from postroad.formats.xml_reader import read_tree

    with _opened(file) as stream:
        return read_tree(stream, Settings(encoding=encoding))


def _reader(format: str) -> _Reader:
    """The `read` function of the module FORMAT_reader, imported late because its library may be slow."""
    reader: _Reader = import_module(f"postroad.formats.{format}_reader").read
    return reader


def _opened(file: File) -> AbstractContextManager[IO[bytes]]:
    if isinstance(file, bytes):
        return io.BytesIO(file)
    return open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file)


def _validated(records: Iterator[Record], message: type) -> Iterator[Record]:
    decode = type_of(message).decode
    for record in records:
        if record.problem is None:
            envelope = record.envelope
            body = envelope.body if envelope else record.body
            try:
                record.message, valid = _decoded(body, message, decode)
            except InvalidMessage as error:
                raw = to_structured(envelope) if envelope else body
                record = Record(record.number, record.unit, problem=str(error), raw=raw)
            else:
                if not envelope:
                    record.body = valid
                elif valid != body:
                    record.envelope = msgspec.structs.replace(envelope, body=valid)
        yield record


def _decoded(
    body: bytes | None, message: type, decode: Callable[[bytes | None], T]
) -> tuple[T, bytes | None]:
    """The instance, and a body from which a handler gets the same one."""
    # Pydantic takes 9007199254740993.0 for an int, but rounds it as a float first.
    if not (body and _LONG_FLOAT(body)):
        try:
            return decode(body), body
        except InvalidMessage:
            pass
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):  # A CloudEvent's data may be anything.
        body = body and with_integers(body, [message])
    return decode(body), body
