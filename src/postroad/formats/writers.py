"""Writes messages as the bytes of a CSV, JSON, XML or EDIFACT file."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.formats.edifact import CHARSETS, SERVICE_TAGS, TAG, EdifactMessage, Segment
from postroad.formats.fields import Field, check_columns, fields_of, is_model, item_type, type_of
from postroad.formats.records import Settings
from postroad.formats.tables import FORMULA

_XML_NAME = re.compile(r"[^\W\d][\w.-]*")
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})
_RELEASED = str.maketrans({mark: f"?{mark}" for mark in "?:+'"})
_CONTROL = re.compile("[\0-\x1f\x7f-\x9f]")
_OUTSIDE = {
    "UNOA": re.compile(r"""[^A-Z0-9 .,\-()/='+:?!"%&*;<>]"""),
    "UNOB": re.compile(r"""[^A-Za-z0-9 .,\-()/='+:?!"%&*;<>]"""),
}


def to_json(messages: Iterable[Any], *, lines: bool = False) -> bytes:
    """Write messages as a JSON array, or as JSON Lines.

    Args:
        messages: Instances of dataclasses, Structs or Pydantic models.
        lines: Whether to write JSON Lines.

    Returns:
        The file's content, in UTF-8.

    Raises:
        InvalidMessage: A message cannot be encoded.
    """
    bodies = [type_of(type(message)).encode(message) for message in messages]
    if lines:
        return b"".join(body + b"\n" for body in bodies)
    return b"[\n" + b",\n".join(bodies) + b"\n]\n"


def to_csv(
    messages: Iterable[Any],
    *,
    separator: str = ",",
    decimal: str = ".",
    encoding: str = "utf-8",
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    escape_formulas: bool = True,
) -> bytes:
    """Write messages as CSV with a header, and with CRLF at the end of each line.

    Args:
        messages: Instances of one class.
        separator: The character between cells.
        decimal: The decimal mark, "." or ",".
        encoding: The text encoding.
        columns: Maps a field's name to its heading, where the two differ.
        date_format: The `strftime` format of `date` fields, such as "%d.%m.%Y". The default is ISO 8601.
        escape_formulas: Whether text that begins with `=`, `+`, `-` or `@` gets a leading apostrophe, so
            that no spreadsheet runs it. Turn it off for a program that would keep the apostrophe.

    Returns:
        The file's content, which is empty if there are no messages.

    Raises:
        InvalidMessage: The messages differ in class, or `encoding` lacks one of their characters.
        DeclarationError: An option has an invalid value.
    """
    settings = Settings(separator=separator, decimal=decimal, encoding=encoding, columns=columns or {})
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator)
    model: Any = None

    def text_cell(text: str) -> str:
        return f"'{text}" if escape_formulas and FORMULA.match(text) else text

    def cell(value: Any, field: Field) -> str:
        if value is None:
            return ""
        if date_format and field.type is date:
            return date.fromisoformat(value).strftime(date_format)
        text = _as_text(value, field.type)
        return text.replace(".", decimal) if _is_number(value, field.type) else text_cell(text)

    for message in messages:
        if model is None:
            model = type(message)
            check_columns(model, settings.columns)
            writer.writerow(
                text_cell(settings.columns.get(field.name, field.written_key)) for field in fields_of(model)
            )
        elif type(message) is not model:
            raise InvalidMessage(
                f"a table holds one class, not {model.__name__} and {type(message).__name__}: write two files"
            )
        values = _values(message)
        writer.writerow(cell(_lookup(values, field), field) for field in fields_of(model))
    return _encoded(output.getvalue(), encoding, "use another `encoding`, such as utf-8")


def to_xml(messages: Iterable[Any], *, root: str = "messages", element: str | None = None) -> bytes:
    """Write messages as XML, with an element for each message. A list field repeats its element.

    Args:
        messages: Instances of dataclasses, Structs or Pydantic models.
        root: The name of the root element.
        element: The name of each message's element. By default it is the name of the class.

    Returns:
        The file's content, in UTF-8.

    Raises:
        InvalidMessage: A name or character is not allowed in XML.
    """
    records = (
        line
        for message in messages
        for line in _xml(element or type(message).__name__, _values(message), type(message), "  ")
    )
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', f"<{_xml_name(root)}>", *records, f"</{root}>\n"]
    return "\n".join(lines).encode()


def to_edifact(
    messages: Iterable[EdifactMessage],
    *,
    sender: str | Sequence[str],
    recipient: str | Sequence[str],
    reference: str,
    charset: str = "UNOC",
    prepared: datetime | None = None,
) -> bytes:
    """Write messages as one EDIFACT interchange, adding the service segments and their counts.

    Args:
        messages: The messages. Those without a `reference` are numbered by position.
        sender: The sender's id, or its id and qualifier.
        recipient: The recipient's id, or its id and qualifier.
        reference: The interchange's control reference, of 1 to 14 characters.
        charset: The character set, such as "UNOC" (Latin-1) or "UNOW" (UTF-8).
        prepared: The time to put in UNB. By default it is now, in UTC.

    Returns:
        The file's content.

    Raises:
        InvalidMessage: A tag, reference or character is not allowed, or only some messages are tests.
    """
    if charset not in CHARSETS:
        raise InvalidMessage(f"the `charset` {charset!r} is unknown: use one of {', '.join(CHARSETS)}")
    messages = list(messages)
    tests = {message.test for message in messages}
    if len(tests) > 1:
        raise InvalidMessage("an interchange is a test or it is not: write test messages apart")
    prepared = prepared or datetime.now(UTC)
    # Partners most often accept syntax version 3, but it has no character sets after UNOF.
    syntax, day, advice = (3, "%y%m%d", "UNA:+.? '") if charset <= "UNOF" else (4, "%Y%m%d", "UNA:+.?*'")
    when = prepared.strftime(day), prepared.strftime("%H%M")
    test_mark = [*[None] * 5, 1] if True in tests else []
    segments = [
        Segment.of("UNB", (charset, syntax), sender, recipient, when, _reference(reference), *test_mark)
    ]
    for number, message in enumerate(messages, 1):
        for segment in message.segments:
            if segment.tag in SERVICE_TAGS or not TAG.fullmatch(segment.tag):
                raise InvalidMessage(
                    f"{segment.tag!r} is no tag for a message: give only what stands between UNH and UNT"
                )
        own = _reference(message.reference or str(number))
        segments.append(Segment.of("UNH", own, (message.type, *message.version.split(":"))))
        segments += [*message.segments, Segment.of("UNT", len(message.segments) + 2, own)]
    segments.append(Segment.of("UNZ", len(messages), reference))

    text = "".join(map(segment_text, segments))
    if syntax == 4:
        text = text.replace("*", "?*")
    remedy = "remove it, or use a `charset` that has it, such as UNOC (Latin), UNOE (Cyrillic) or UNOW (all)"
    if control := _CONTROL.search(text):
        raise InvalidMessage(f"EDIFACT cannot carry the control character {control[0]!r}: remove it")
    if charset in _OUTSIDE and (outside := _OUTSIDE[charset].search(text)):
        raise InvalidMessage(f"{charset} has no character {outside[0]!r}: {remedy}")
    return _encoded(advice + text, CHARSETS[charset], remedy)


def segment_text(segment: Segment) -> str:
    """Write a segment with the default separators, omitting trailing empty elements and components."""
    elements = [_joined(":", [text.translate(_RELEASED) for text in each]) for each in segment.elements]
    return _joined("+", [segment.tag, *elements]) + "'"


def _joined(separator: str, parts: list[str]) -> str:
    while parts and not parts[-1]:
        parts.pop()
    return separator.join(parts)


def _reference(text: str) -> str:
    if not 1 <= len(text) <= 14:
        raise InvalidMessage(f"the EDIFACT reference {text!r} must have 1 to 14 characters: use another")
    return text


def _encoded(text: str, encoding: str, remedy: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise InvalidMessage(f"{encoding} has no character {text[error.start]!r}: {remedy}") from None


def _values(message: Any) -> Any:
    return msgspec.json.decode(type_of(type(message)).encode(message))


def _lookup(values: Mapping[str, Any], field: Field) -> Any:
    return values.get(field.written_key, values.get(field.name))


def _is_number(value: Any, annotation: Any) -> bool:
    return type(value) in (int, float) or (annotation is Decimal and value is not None)


def _as_text(value: Any, annotation: Any) -> str:
    if _is_number(value, annotation):
        return format(Decimal(str(value)), "f")
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _xml_name(name: str) -> str:
    if not _XML_NAME.fullmatch(name):
        raise InvalidMessage(f"{name!r} cannot name an XML element: use letters, digits, _ and -")
    return name


def _xml(name: str, value: Any, annotation: Any, indent: str) -> Iterator[str]:
    opening, closing = f"{indent}<{_xml_name(name)}>", f"</{name}>"
    if value is None:
        yield f"{indent}<{name}/>"
    elif is_model(annotation):
        yield opening
        for field in fields_of(annotation):
            inner, item = _lookup(value, field), item_type(field.type)
            if inner is not None:
                for each in inner if item else [inner]:
                    yield from _xml(field.written_key, each, item or field.type, indent + "  ")
        yield indent + closing
    else:
        text = _as_text(value, annotation)
        if forbidden := _NOT_XML.search(text):
            raise InvalidMessage(f"XML cannot carry the character {forbidden[0]!r} in <{name}>: remove it")
        yield opening + text.translate(_XML_ESCAPES) + closing
