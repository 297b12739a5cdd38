"""Debezium's change events, as Kafka Connect's JSON converter writes them."""

import typing
from collections.abc import Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any, Generic, Literal, TypeVar

import msgspec

from postroad.codecs.debezium_columns import UNAVAILABLE, Reader, column_reader, is_placeholder, written
from postroad.codecs.records import fields_of, from_plain, is_record, to_plain
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.serialization.codecs import Codec, json_names
from postroad.core.serialization.content_types import JSON

Row = TypeVar("Row")

_OPERATIONS = {"r": "insert", "c": "insert", "u": "update", "d": "delete", "t": "truncate"}
_LETTERS = {name: letter for letter, name in _OPERATIONS.items() if letter != "r"}

_UNREADABLE = (ValueError, TypeError, LookupError, ArithmeticError)


class Change(msgspec.Struct, Generic[Row], frozen=True):
    """A change to one table. Declare a subclass such as `Change[Customer]`, with `codec=Debezium()`.

    The row's class is a dataclass, Struct or Pydantic model, with a field for each column of interest.

    Attributes:
        op: `"insert"`, `"update"`, `"delete"` or `"truncate"`. A row of a snapshot is an insert.
        after: The row after an insert or update, and otherwise None.
        before: The old values of the columns in `Debezium`'s `before`, by name. A delete has them, and an
            update only if the database logged them.
        unchanged: The columns of `Debezium`'s `toast` whose values this update neither changed nor carries.
            Their fields in `after` have their defaults.
        is_snapshot: Whether the row was read by a snapshot.
        source: Debezium's description of the origin, such as `table`, `lsn` and `ts_ms`.
    """

    op: Literal["insert", "update", "delete", "truncate"]
    after: Row | None = None
    before: dict[str, Any] = {}
    unchanged: frozenset[str] = frozenset()
    is_snapshot: bool = False
    source: dict[str, Any] = {}


class Debezium:
    """Reads Debezium's JSON, with or without schemas, into a subclass of `Change`. Pass one as `codec=`.

    The tombstone that follows a delete is skipped, unless the handler takes `Tombstone` too.

    Args:
        before: The columns that `Change.before` has. Name the primary key, and others only if the database
            logs the whole old row, as with `REPLICA IDENTITY FULL`. Otherwise Debezium makes their values up.
        toast: The columns that PostgreSQL may leave out of an update, because they are large and unchanged.
            Their fields need defaults. An update that leaves out any other column is `invalid`.
        scales: For records without schemas, the digits after the point of each decimal column, and of each
            time or timestamp column without a zone: 2 for `numeric(12, 2)`, and 6 for a plain `timestamp`.
    """

    def __init__(
        self,
        *,
        before: Collection[str] = ("id",),
        toast: Collection[str] = (),
        scales: Mapping[str, int] | None = None,
    ) -> None:
        self._before, self._toast = _names(before), _names(toast)
        self._scales = dict(scales or {})

    def __call__(self, cls: type) -> Codec[Any]:
        """Build the codec for one subclass of `Change`."""
        bases = [base for base in getattr(cls, "__orig_bases__", ()) if typing.get_origin(base) is Change]
        if not bases or not is_record(row := typing.get_args(bases[0])[0]):
            raise DeclarationError(
                f"{cls.__name__}: the Debezium codec takes a subclass of Change[Row], "
                "where Row is a dataclass, msgspec.Struct or Pydantic model"
            )
        columns = json_names(row).values()
        for option, names in ("before", self._before), ("toast", self._toast), ("scales", self._scales):
            if unknown := {*names} - {*columns}:
                raise DeclarationError(
                    f"{row.__name__} has no column {min(unknown)!r} for Debezium({option}=): "
                    f"choose from {', '.join(columns)}"
                )
        return _DebeziumCodec(cls, row, self._before, self._toast, self._scales)


def _names(given: Collection[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


class _Event(msgspec.Struct):
    """With schemas on, the event is the `payload` of an outer object."""

    op: str | None = None
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    source: dict[str, Any] | None = None
    schema: msgspec.Raw = msgspec.Raw(b"null")
    payload: "_Event | None" = None


_decode_event = msgspec.json.Decoder(_Event).decode


class _DebeziumCodec:
    content_type = JSON
    skips_tombstones = True  # The delete before it has said all that a tombstone does.

    def __init__(
        self, cls: type, row: type, before: frozenset[str], toast: frozenset[str], scales: Mapping[str, int]
    ) -> None:
        self._cls, self._row, self._toast, self._scales = cls, row, toast, scales
        self._logged = sorted(before)
        self._to_row = from_plain(row)
        self._readers = lru_cache(maxsize=32)(self._readers_for)

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        return {field.name: field.annotation for field in fields_of(self._row)}

    def json_schema(self) -> dict[str, Any]:
        """The bodies do not have the shape of the class, and another system decides theirs."""
        return {"type": "object"}

    def encode(self, change: Change[Any]) -> bytes:
        """This lets a test send a change."""
        after = change.after and _written(change.after) | dict.fromkeys(sorted(change.unchanged), UNAVAILABLE)
        op = "r" if change.is_snapshot else _LETTERS[change.op]
        before = _written(change.before) or None
        return msgspec.json.encode({"op": op, "before": before, "after": after, "source": change.source})

    def decode(self, body: bytes) -> Any:
        outer = _decode_event(body)
        event = outer.payload or outer
        if (op := _OPERATIONS.get(event.op or "")) is None:
            raise InvalidMessage(
                "it is no insert, update, delete or truncate in Debezium's envelope: "
                "read the table's own topic, without a transformation that unwraps it"
            )
        readers = self._readers(bytes(outer.schema))
        after, unchanged = self._after(event, readers) if op in ("insert", "update") else (None, frozenset())
        before = self._before(event.before or {}, readers)
        return self._cls(op, after, before, unchanged, event.op == "r", event.source or {})

    def _readers_for(self, schema: bytes) -> dict[str, Reader]:
        """A reader for each field of the row. The schema's `after` describes the columns of `before` too."""
        parts = (msgspec.json.decode(schema) or {}).get("fields", ())
        columns = {
            each["field"]: each for part in parts if part["field"] == "after" for each in part["fields"]
        }
        return {
            name: column_reader(annotation, columns.get(name), self._scales.get(name))
            for name, annotation in self._annotations.items()
        }

    def _after(self, event: _Event, readers: Mapping[str, Reader]) -> tuple[Any, frozenset[str]]:
        if event.after is None:
            raise InvalidMessage("it has no `after`")
        values, unchanged = {}, set()
        for name, value in event.after.items():
            if name not in readers:
                continue
            # A changed primary key gives a delete and an insert, so an insert can have a placeholder too.
            if event.op != "r" and is_placeholder(value):
                unchanged.add(name)
            else:
                values[name] = _read(name, value, readers[name])
        if unexpected := unchanged - self._toast:
            raise InvalidMessage(
                f"PostgreSQL left out the large, unchanged column `{min(unexpected)}`: name it in "
                "Debezium(toast=...) and heed `unchanged`, or give the table REPLICA IDENTITY FULL"
            )
        return self._to_row(values), frozenset(unchanged)

    def _before(self, old: Mapping[str, Any], readers: Mapping[str, Reader]) -> dict[str, Any]:
        return {
            name: _read(name, old[name], readers[name], from_plain(self._annotations[name]))
            for name in self._logged
            if name in old and not is_placeholder(old[name])
        }


def _read(column: str, value: Any, *steps: Reader) -> Any:
    try:
        for step in steps if value is not None else ():
            value = step(value)
    except _UNREADABLE as error:
        raise InvalidMessage(f"its column `{column}` cannot be read: {error}") from None
    return value


def _written(row: object) -> dict[str, Any]:
    return {name: written(value) for name, value in to_plain(row).items()}
