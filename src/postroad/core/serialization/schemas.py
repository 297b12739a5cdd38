"""Generates the JSON Schema of a message class, adding the details that msgspec and Pydantic omit."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from postroad.core.serialization.aliases import named_fields, read_paths

Schema = dict[str, Any]

# A property's keyword for the other names that the class accepts for it. Nested alias paths are not listed.
ALIASES = "x-aliases"

_CLASSES = (inspect.StructType, inspect.DataclassType, inspect.TypedDictType, inspect.NamedTupleType)
_TIMES = {inspect.DateTimeType: "date-time", inspect.TimeType: "time"}


@cache
def json_schema(cls: Any) -> Schema | None:
    """Return the schema of a class, or None if JSON Schema cannot describe one of its fields."""
    try:
        schema = _of_model(cls) if hasattr(cls, "model_json_schema") else _of_fields(cls)
        return msgspec.json.decode(msgspec.json.encode(schema, order="deterministic"), type=Schema)
    except Exception:
        return None


def field_traits(whole: Schema | None, name: str) -> list[str]:
    """List a field's types and formats, plus "default" if it is optional, to derive keys without code."""
    schema = root_of(whole)
    outer, _, inner = name.partition(".")
    if (field := schema.get("properties", {}).get(name)) is None:
        nested = schema.get("properties", {}).get(outer, {})
        if whole and inner and "$ref" in nested and outer in schema.get("required", ()):
            return field_traits({**whole, "$ref": nested["$ref"]}, inner)
        return ["unknown"]
    branches = field.get("anyOf", [field])
    traits = {re.sub(r"\d", "", str(each.get("format", each.get("type", "any")))) for each in branches}
    has_default = name not in schema.get("required", ()) and field.get("default", ...) is not None
    # An alias counts as a default, because the field can then have a value although the body lacks its name.
    return sorted(traits | {"default"} if has_default or ALIASES in field else traits)


def field_names(whole: Schema | None) -> set[str]:
    """Return the names of the top-level fields, as they are written in a body."""
    return set(root_of(whole).get("properties", {}))


def field_aliases(whole: Schema | None, name: str) -> list[str] | None:
    """Return a field's aliases, or None if it has none. Nested alias paths are not listed."""
    aliases: list[str] | None = root_of(whole).get("properties", {}).get(name, {}).get(ALIASES)
    return aliases


def root_of(whole: Schema | None) -> Schema:
    whole = whole or {}
    root: Schema = whole["$defs"][whole["$ref"].rpartition("/")[2]] if "$ref" in whole else whole
    return root


def _of_fields(cls: Any) -> Schema:
    """Refine msgspec's schema, which describes a datetime as any string and `dict[int, T]` as any object."""
    classes: dict[Any, Any] = {}
    pending = [inspect.type_info(cls)]
    while pending:
        info = pending.pop()
        if not isinstance(info, _CLASSES):
            pending += _parts(info)
        elif info.cls not in classes:
            classes[info.cls] = info
            pending += [field.type for field in info.fields]
    references, definitions = msgspec.json.schema_components(classes)
    for reference, info in zip(references, classes.values(), strict=True):
        schema = definitions[reference["$ref"].rpartition("/")[2]]
        if "properties" in schema:
            members = [schema["properties"][field.encode_name] for field in info.fields]
        else:  # an array, which may begin with a tag
            members = schema.get("prefixItems", [])[-len(info.fields) :] if info.fields else []
        for field, member in zip(info.fields, members, strict=True):
            _refine(field.type, member)
    return {**references[0], "$defs": definitions}


def _parts(info: Any) -> Iterator[Any]:
    for name in "type", "item_type", "value_type":
        if hasattr(info, name):
            yield getattr(info, name)
    yield from getattr(info, "types", ()) or getattr(info, "item_types", ())


def _refine(info: Any, schema: Schema) -> None:
    # A union has at most one member of each JSON type, so the type identifies the member's branch.
    for branch in schema.get("anyOf", ()):
        _refine(info, branch)
    kind = schema.get("type")
    if isinstance(info, inspect.Metadata | inspect.UnionType):
        for part in _parts(info):
            _refine(part, schema)
    elif type(info) in _TIMES and kind == "string":
        schema["format"] = _TIMES[type(info)]
        if info.tz is not None:
            schema["timezone"] = info.tz
    elif isinstance(info, inspect.CollectionType) and kind == "array":
        _refine(info.item_type, schema.get("items", {}))
    elif isinstance(info, inspect.TupleType) and kind == "array":
        for item, member in zip(info.item_types, schema.get("prefixItems", ()), strict=True):
            _refine(item, member)
    elif hasattr(info, "key_type") and kind == "object":
        _refine(info.value_type, schema.get("additionalProperties", {}))
        key = getattr(info.key_type, "type", info.key_type)
        _add_key_type(schema, type(key).__name__.removesuffix("Type").lower())


def _add_key_type(schema: Schema, key_type: str) -> None:
    if key_type not in ("str", "any"):
        schema["keyType"] = key_type


def _of_model(cls: Any) -> Schema:
    """Describe a Pydantic model in the same terms as other classes, so that services can mix libraries."""
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Schema:
            names = "gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places"
            limits = {name: str(schema[name]) for name in names if name in schema}
            return {"type": "string", "format": "decimal"} | ({"decimalLimits": limits} if limits else {})

        def datetime_schema(self, schema: Any) -> Schema:
            zone = {"timezone": schema["tz_constraint"] != "naive"} if "tz_constraint" in schema else {}
            return super().datetime_schema(schema) | zone

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            # Recording the type's name lets a contract check see whether it has changed.
            return {"pythonType": re.sub(r" at 0x\w+", "", error_info)}

        def dict_schema(self, schema: Any) -> Schema:
            described = super().dict_schema(schema)
            _add_key_type(described, schema.get("keys_schema", {}).get("type", "any"))
            return described

        def model_fields_schema(self, schema: Any) -> Schema:
            return _with_written_names(schema, super().model_fields_schema)

        def dataclass_args_schema(self, schema: Any) -> Schema:
            return _with_written_names(schema, super().dataclass_args_schema)

        def typed_dict_schema(self, schema: Any) -> Schema:
            return _with_written_names(schema, super().typed_dict_schema)

    schema: Schema = cls.model_json_schema(schema_generator=Generator)
    return schema


def _with_written_names(schema: Any, describe: Callable[[Any], Schema]) -> Schema:
    """Name properties as the model writes them in a body. Pydantic would name them as it reads them."""
    fields = dict(named_fields(schema))
    written = {name: field.get("serialization_alias") or name for name, field in fields.items()}
    renamed = {name: {**field, "validation_alias": written[name]} for name, field in fields.items()}
    is_list = isinstance(schema["fields"], list)
    described = describe({**schema, "fields": list(renamed.values()) if is_list else renamed})
    for name, field in fields.items():
        others = [
            path for path in read_paths(field.get("validation_alias") or name) if path != [written[name]]
        ]
        if others and written[name] in described.get("properties", ()):
            aliases = {ALIASES: [path[0] for path in others if len(path) == 1]}
            described["properties"][written[name]] = described["properties"][written[name]] | aliases
    return described


def under_aliases(schema: Schema, names: Collection[str]) -> Schema:
    """Rename an object schema's properties to those of their aliases that appear in `names`."""
    renamed = {
        name: alias
        for name, member in schema.get("properties", {}).items()
        if isinstance(member, dict)
        for alias in reversed(member.get(ALIASES, ()))
        if alias in names and name not in names
    }
    if not renamed:
        return schema
    return schema | {
        "properties": {renamed.get(name, name): member for name, member in schema["properties"].items()},
        "required": [renamed.get(name, name) for name in schema.get("required", ())],
    }
