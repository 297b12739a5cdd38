"""The entry points for reading a file of any format."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import PurePath
from typing import IO, TypeAlias, TypeVar, Unpack
from xml.etree.ElementTree import Element

from postroad.core.errors import InvalidMessage
from postroad.formats.cloudevents import to_structured
from postroad.formats.fields import type_of
from postroad.formats.json_reader import read_json
from postroad.formats.records import ReadSettings, Record, Settings, UnreadableFile

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str] | IO[bytes] | bytes
_Reader: TypeAlias = Callable[[IO[bytes], type | None, Settings], Iterator[Record]]

_SUFFIXES = {
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm", ".xls"),
    "xml": (".xml", ".ubl"),
    "edifact": (".edi", ".edifact", ".edf"),
}


def format_of(name: str | os.PathLike[str]) -> str:
    """Tell a file's format from its name.

    Args:
        name: A file name or path. With no suffix, as for standard input, the format is JSON.

    Returns:
        "json", "csv", "excel", "xml" or "edifact".

    Raises:
        UnreadableFile: The suffix is not that of a known format.
    """
    suffix = PurePath(name).suffix.lower() or ".json"
    for format, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return format
    raise UnreadableFile(
        f"the suffix {suffix!r} names no known format: rename the file, "
        f"or give the `format` setting ({', '.join(_SUFFIXES)})"
    )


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
        name: The file name of a stream or bytes. Its suffix gives the format.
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
    format = chosen.format or format_of(name or (file if isinstance(file, str | os.PathLike) else ""))
    with _opened(file) as stream:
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
        name: The file name of a stream or bytes. Its suffix gives the format.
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
            body = record.envelope.body if record.envelope else record.body
            try:
                record.message = decode(body)
            except InvalidMessage as error:
                raw = to_structured(record.envelope) if record.envelope else body
                record = Record(record.number, record.unit, problem=str(error), raw=raw)
        yield record
