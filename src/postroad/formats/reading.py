"""The one way in: a file of any format as records."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath
from typing import IO, Any, TypeAlias, TypeVar

from postroad.core.errors import InvalidMessage
from postroad.formats.json_reader import read_json
from postroad.formats.records import Record, Settings, UnreadableFile

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_SUFFIXES = {
    "json": (".json", ".jsonl", ".ndjson"),
    "csv": (".csv", ".tsv"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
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
    """Stream the records of a path or binary stream, each with its content or its problem.

    With a `message` class every record is validated against it. `name` is a stream's file name,
    `channel` goes into the envelopes of CloudEvents, and `settings` are the fields of `Settings`.
    Iterating raises UnreadableFile where reading cannot go on.
    """
    chosen = Settings(**settings)
    format = chosen.format or format_of(name or (file if isinstance(file, str | os.PathLike) else ""))
    with opened(file) as stream:
        if format == "json":
            records = read_json(stream, chosen, channel)
            yield from records if message is None else _validated(records, message)


def read_messages(file: File, message: type[T], *, name: str = "", **settings: Any) -> Iterator[T]:
    """Stream a file as instances of `message`. The first bad record raises InvalidMessage."""
    for record in read_records(file, message, name=name, **settings):
        if record.problem is not None:
            raise InvalidMessage(f"{record.place}: {record.problem}")
        yield record.message


def opened(file: File) -> AbstractContextManager[IO[bytes]]:
    return open(file, "rb") if isinstance(file, str | os.PathLike) else nullcontext(file)


def _validated(records: Iterator[Record], message: type) -> Iterator[Record]:
    from postroad.core.messages import message_type

    decode = message_type(message).decode
    for record in records:
        if record.problem is None:
            body = (record.envelope.body if record.envelope else record.body) or b"null"
            try:
                record.message = decode(body)
            except InvalidMessage as error:
                record = Record(record.number, record.unit, problem=str(error), raw=body)
        yield record
