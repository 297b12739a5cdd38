"""Validates a body against the JSON Schema that its handler's bus has recorded."""

import uuid
from collections.abc import Collection, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.sensitive import FieldNames
from postroad.core.serialization.schemas import Schema, under_aliases

_FORMATS = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uuid": uuid.UUID,
    "decimal": Decimal,
}


def valid_json(body: bytes, schema: Schema | None, sensitive: Collection[str] = ()) -> Any:
    """Decode a body, or raise `InvalidMessage` if it is not JSON, nests too deeply or breaks the schema."""
    limits.check_nesting(body)
    try:
        value = msgspec.json.decode(body)
    except ValueError as error:
        raise InvalidMessage(f"the body is not JSON: {error}") from None
    if schema and (problem := validation_error(value, schema, sensitive)):
        raise InvalidMessage(problem)
    return value


def validation_error(value: Any, schema: Schema, sensitive: Collection[str] = ()) -> str | None:
    """Describe the validation error, if there is one. It quotes no value, since a value may be sensitive."""
    import jsonschema
    import referencing

    formats = jsonschema.FormatChecker(())
    for name, cls in _FORMATS.items():
        formats.checks(name, msgspec.ValidationError)(partial(_converts, cls))
    # The registry is empty, so that no `$ref` is ever fetched over the network.
    validator = jsonschema.Draft202012Validator(
        _as_decoded(schema, set(_names_in(value))), format_checker=formats, registry=referencing.Registry()
    )
    error = jsonschema.exceptions.best_match(validator.iter_errors(value))
    if error is None:
        return None
    fields = FieldNames(sensitive)
    hidden = [at for at, step in enumerate(error.absolute_path) if isinstance(step, str) and step in fields]
    if hidden:  # The keys inside a sensitive field are values, too.
        return f"`{error.absolute_path[hidden[0]]}` breaks the rule `{error.validator}` of its schema"
    if error.validator in ("required", "additionalProperties"):
        return f"{error.message} - at `{error.json_path}`"
    rule = f"{error.validator} {msgspec.json.encode(error.validator_value).decode()[:200]}"
    return f"expected {rule} - at `{error.json_path}`"


def _converts(cls: type, value: object) -> bool:
    if isinstance(value, str):
        msgspec.convert(value, cls)
    return True


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _names_in(each)


def _as_decoded(schema: Any, names: set[str]) -> Any:
    """Widen a schema to all that decoding accepts: a number for a decimal, and an alias for a field."""
    if isinstance(schema, dict):
        widened = {"type": ["string", "number"]} if schema.get("format") == "decimal" else {}
        schema = under_aliases(schema, names) if schema.get("type") == "object" else schema
        return {name: _as_decoded(each, names) for name, each in schema.items()} | widened
    return [_as_decoded(each, names) for each in schema] if isinstance(schema, list) else schema
