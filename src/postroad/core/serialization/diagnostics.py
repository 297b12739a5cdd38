"""Explains why a message fails the round-trip check: the field's path and the remedy, but never a value."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.limits import plain_text
from postroad.core.serialization.comparison import Difference, is_declared_conversion, origin_of
from postroad.core.serialization.members import (
    ITEM,
    KEY,
    MISSING,
    Place,
    declared_fields,
    is_pydantic,
    path_of,
    walk,
)

_NOT_FINITE = "JSON has no infinity or NaN - at `{}`. Send None or a Decimal, and declare the field so"
# msgspec and Pydantic errors with these prefixes mention only types and limits, never a value.
_ABOUT_TYPES = ("Expected `", "Input ", "String should", "List should", "Object missing")
# The parts of their other errors that quote a value.
_QUOTING = re.compile(
    r"(?<=Invalid enum value) .*?(?= - at `|$)|(?<=Invalid value) .*?(?= - at `|$)"
    r"|(?<=Input tag) .*?(?= found using)|, found `.*?` at \d+",
    re.DOTALL,
)


def for_difference(found: Difference, is_built_in: bool) -> str:
    if is_built_in and _is_not_finite(found.sent):
        return _NOT_FINITE.format(path_of(found.place))
    problem, remedy = _explained(found)
    if not is_built_in:
        remedy = "Make the codec's decode give back what its encode was given"
    return f"{problem} - at `{path_of(found.place)}`. {remedy}"


def _explained(found: Difference) -> tuple[str, str]:
    place, sent, arrived = found
    _, owner, step = place or (None, None, None)
    was, becomes = f"`{type(sent).__name__}`", f"`{type(arrived).__name__}`"
    cls: Any = type(owner)
    if is_pydantic(cls) and isinstance(step, str):
        field = cls.model_fields.get(step)
        if field is None:
            return "a private attribute is not sent", "Make it a field, or a functools.cached_property"
        if field.exclude:
            return "an excluded field is not sent", "Remove exclude=True, or leave the field at its default"
    if _is_secret(sent):
        return "a secret field would arrive as asterisks", "Make it a plain str, and name it in sensitive="
    if arrived is MISSING and step in (KEY, ITEM):
        what = "key" if step is KEY else "item"
        return f"a {was} {what} would arrive changed", f"Declare the type of the {what}s, and keep to it"
    if MISSING is sent or MISSING is arrived:
        return (
            f"it would arrive {'set' if sent is MISSING else 'unset'}",
            "Make it a field, and give it a value",
        )
    if origin_of(sent) is origin_of(arrived):
        if isinstance(sent, datetime | time) and _has_odd_offset(sent):
            return "its offset from UTC is not in whole minutes", "Convert it to UTC"
        return "it would arrive with another value", (
            "Validators and __post_init__ run again on arrival: make them leave a finished value as it is, "
            "and make any serializer or alias read back what it writes"
        )
    problem = f"{was} would arrive as {becomes}"
    if declared_fields(origin_of(arrived)) is not None and isinstance(sent, origin_of(arrived)):
        return problem, "Declare the field as a tagged union that names the subclass"
    if is_declared_conversion(type(sent), place):
        return problem, f"Convert it to {becomes} first, or declare the field as {was}"
    return problem, "Declare a type that tells JSON what it is: not Any, nor a union whose members look alike"


def for_encoding(message: object, error: Exception) -> str:
    """Find the innermost member that cannot be encoded, since msgspec and Pydantic do not report it."""
    if isinstance(error, InvalidMessage):
        # A nested model found a secret, but its error has only the path within that model.
        secrets = (Difference(at, each, None) for each, at in walk(message) if _is_secret(each))
        return for_difference(found, is_built_in=True) if (found := next(secrets, None)) else str(error)
    culprit: tuple[Any, Place] = (message, None)
    for value, place in walk(message):
        if place and place[0] is culprit[1] and not _can_encode(value, place):
            culprit = value, place
    value, place = culprit
    if place is None:
        return f"{without_values(message, str(error))}. Make every field a type that JSON can carry"
    if issubclass(type(value), str):  # `isinstance` is also true for a lazy proxy.
        remedy = "Use valid Unicode, without a lone surrogate"
    elif isinstance(value, bytes):
        remedy = 'Set ser_json_bytes="base64" and val_json_bytes="base64" on the model'
    else:
        remedy = "Convert it to a type that JSON can carry, or give the message a codec="
    return f"this `{type(value).__name__}` cannot be written as JSON - at `{path_of(place)}`. {remedy}"


def _can_encode(value: Any, place: Place) -> bool:
    _, owner, step = place or (None, None, None)
    with suppress(Exception):
        if is_pydantic(type(owner)) and isinstance(step, str):
            owner.model_dump_json(include={step}, warnings=False)  # type: ignore[union-attr]
        else:
            msgspec.json.encode(value, enc_hook=_encode_unchecked)
        return True
    return False


def _encode_unchecked(value: Any) -> msgspec.Raw | str:
    if issubclass(type(value), str):
        return plain_text(value)
    return msgspec.Raw(value.model_dump_json(warnings=False))


def for_decoding(message: object, error: Exception) -> str:
    text, everything = _QUOTING.sub("", str(error)), list(walk(message))
    if "`null`" in text or "valid number" in text:
        for value, place in everything:
            if _is_not_finite(value):
                return _NOT_FINITE.format(path_of(place))
    problem, at, path = text.partition(" - at `$")
    if not problem.startswith(_ABOUT_TYPES):
        problem = without_values(message, problem)
    fields = {name for value, _ in everything for name in declared_fields(origin_of(value)) or ()}
    keys = {str(key) for value, _ in everything if isinstance(value, Mapping) for key in value} - fields
    for key in sorted((key for key in keys if key in path), key=len, reverse=True):
        path = re.sub(rf"\.{re.escape(key)}(?=[.\[`])", "[...]", path)  # Pydantic's paths show dict keys.
    return f"{problem}{at}{path}. Give it a value that its declared type and validators accept"


def for_codec(message: object, error: Exception) -> str:
    text = without_values(message, str(error) or type(error).__name__)
    # An InvalidMessage already names its remedy.
    return text if isinstance(error, InvalidMessage) else f"{text}. Give it values that its codec can carry"


def without_values(message: object, text: str) -> str:
    """Remove the message's values from the text of a validator's or a codec's error."""
    values = {
        spelling
        for value, _ in walk([message, getattr(message, "__dict__", None)])
        if isinstance(value, str | int | float | Decimal | UUID | date) and not isinstance(value, bool)
        for spelling in (str(value), repr(str(value))[1:-1])
        if spelling.strip() and spelling in text
    }
    for value in sorted(values, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "...", text)
    return text


def _is_secret(value: object) -> bool:
    return hasattr(value, "get_secret_value")


def _is_not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _has_odd_offset(value: datetime | time) -> bool:
    offset = value.utcoffset()
    return offset is not None and offset.total_seconds() % 60 != 0
