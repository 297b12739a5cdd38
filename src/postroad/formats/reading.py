"""The one way in: a file of any format as records."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath
from typing import IO, Any, TypeAlias, TypeVar
from xml.etree.ElementTree import Element

from postroad.core.errors import InvalidMessage
from postroad.formats.cloudevents import to_structured
from postroad.formats.csv_reader import read_csv
from postroad.formats.fields import type_of
from postroad.formats.json_reader import read_json
from postroad.formats.records import Record, Settings, UnreadableFile

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str] | IO[bytes] | bytes

_SUFFIXES = {
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm", ".xls"),
    "xml": (".xml", ".ubl"),
    "edifact": (".edi", ".edifact", ".edf"),
}


def format_of(name: str | os.PathLike[str]) -> str:
    """The format that a file's name stands for. With no suffix, as for standard input, it is JSON."""
    suffix = PurePath(name).suffix.lower() or ".json"
    for format, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return format
    raise UnreadableFile(
        f"the suffix {suffix!r} names no known format: rename the file, "
        f"or give the `format` setting ({', '.join(_SUFFIXES)})"
    )


def read_records(
    file: File, message: type | None = None, *, name: str = "", channel: str = "", **settings: Any
) -> Iterator[Record]:
    """Stream the records of a path, a binary stream or bytes, each with its content or its problem.

    With a `message` class every record is validated against it. `name` is a stream's file name,
    `channel` goes into the envelopes of CloudEvents, and `settings` are the fields of `Settings`.
    Iterating raises UnreadableFile where reading cannot go on.
    """
    chosen = Settings(**settings)
    format = chosen.format or format_of(name or (file if isinstance(file, str | os.PathLike) else ""))
    with _opened(file) as stream:
        if format == "json":
            records = read_json(stream, chosen, channel)
            yield from records if message is None else _validated(records, message)
        else:
            yield from _reader(format)(stream, message, chosen)


def read_messages(file: File, message: type[T], *, name: str = "", **settings: Any) -> Iterator[T]:
    """Stream a file as instances of `message`. The first bad record raises InvalidMessage."""
    for record in read_records(file, message, name=name, **settings):
        if record.problem is not None:
            raise InvalidMessage(f"{record.place}: {record.problem}")
        yield record.message


def read_xml(file: File, *, encoding: str | None = None) -> Element:
    """A whole XML document, parsed safely. Tags and attributes have local names, without namespaces."""
    from postroad.formats.xml_reader import read_tree

    with _opened(file) as stream:
        return read_tree(stream, Settings(encoding=encoding))


def _reader(format: str) -> Callable[[IO[bytes], type | None, Settings], Iterator[Record]]:
    """Imported here, so that a format's library loads only when a file needs it."""
    if format == "excel":
        from postroad.formats.excel_reader import read_excel

        return read_excel
    if format == "xml":
        from postroad.formats.xml_reader import read_elements

        return read_elements
    if format == "edifact":
        from postroad.formats.edifact_reader import read_edifact

        return read_edifact
    return read_csv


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
