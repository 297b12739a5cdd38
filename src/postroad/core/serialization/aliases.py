"""Lets a Pydantic model read its own JSON where it writes a field under one name and reads another.

A body keeps the names that the model writes, since other systems may rely on them. Before
validation, each such value is moved to where the model looks for it.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import msgspec

CoreSchema: TypeAlias = Mapping[str, Any]  # Pydantic's own description of a type
Path: TypeAlias = list[str | int]

_WITH_FIELDS = ("model-fields", "dataclass-args", "typed-dict")
_NOT_SCHEMAS = ("default", "metadata", "serialization", "expected", "members", "config")
_as_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_as_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Field(NamedTuple):
    written: str
    read: list[Path]
    schema: CoreSchema


def read_paths(alias: Any) -> list[Path]:
    """Return the paths of a validation alias, given as in a model's field or as in its core schema."""
    if hasattr(alias, "convert_to_aliases"):
        alias = alias.convert_to_aliases()
    if not alias:
        return []
    return [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]


def accepted_paths(name: str, alias: Any, config: Mapping[str, Any]) -> list[Path]:
    """Return the paths at which a model with this configuration looks for a field, in order."""
    paths = read_paths(alias) if config.get("validate_by_alias") is not False else []
    by_name = config.get("validate_by_name") or config.get("populate_by_name")
    return [*paths, [name]] if by_name or not paths else paths


def named_fields(schema: CoreSchema) -> list[tuple[str, CoreSchema]]:
    fields = schema["fields"]
    return list(fields.items()) if isinstance(fields, dict) else [(each["name"], each) for each in fields]


def has_validation_alias(schema: CoreSchema) -> bool:
    """Whether any field of the schema has a validation alias, at any depth."""
    return any("validation_alias" in node for node, _ in _nodes(schema, {}))


class Renamer:
    """Rewrites a body so that each field is where the model's validation looks for it."""

    def __init__(self, schema: CoreSchema) -> None:
        nodes = list(_nodes(schema, {}))
        self._schema = schema
        self._definitions = {node["ref"]: node for node, _ in nodes if "ref" in node}
        self._fields = {
            id(node): _fields_of(node, config) for node, config in nodes if node["type"] in _WITH_FIELDS
        }
        self._one_way = {
            node for node, fields in self._fields.items() if any([f.written] not in f.read for f in fields)
        }
        self.is_needed = bool(self._one_way)
        # An alias is one-way if the model does not read the name that it writes. Only the parts of a body
        # whose schemas contain such an alias are parsed.
        self._affected = {id(node) for node, _ in nodes if self.is_needed and self._has_one_way(node, set())}

    def _has_one_way(self, schema: CoreSchema, followed: set[str]) -> bool:
        for node, _ in _nodes(schema, {}):
            if id(node) in self._one_way:
                return True
            if (reference := node.get("schema_ref")) and reference not in followed:
                followed.add(reference)
                if self._has_one_way(self._definitions[reference], followed):
                    return True
        return False

    def apply(self, body: bytes) -> bytes:
        try:
            return msgspec.json.encode(self._renamed(msgspec.Raw(body), self._schema))
        except (msgspec.DecodeError, UnicodeError):
            return body  # Pydantic will report what is wrong with the body.

    def _renamed(self, json: msgspec.Raw, *schemas: Any) -> Any:
        """Rename the fields in JSON that matches one of the schemas. Values stay raw, to keep every digit."""
        if self._affected.isdisjoint(map(id, schemas)):
            return json
        shapes = [shape for schema in schemas for shape in self._shapes(schema)]
        objects = [each for each in shapes if each["type"] in (*_WITH_FIELDS, "dict")]
        if objects and (members := _parsed(json, _as_object)) is not None:
            shape = (
                max(objects, key=lambda each: self._match_score(members, each)) if objects[1:] else objects[0]
            )
            if shape["type"] != "dict":
                return self._renamed_fields(members, self._fields[id(shape)])
            return {key: self._renamed(each, shape.get("values_schema")) for key, each in members.items()}
        arrays = [each["items_schema"] for each in shapes if each.get("items_schema")]
        if arrays and (items := _parsed(json, _as_array)) is not None:
            return [self._renamed(item, *(_item(each, n) for each in arrays)) for n, item in enumerate(items)]
        return json

    def _shapes(self, schema: CoreSchema) -> Iterator[CoreSchema]:
        """Yield the schemas of the JSON itself, looking through unions, references and validators."""
        kind = schema.get("type")
        if kind == "definition-ref":
            yield from self._shapes(self._definitions[schema["schema_ref"]])
        elif kind in ("union", "tagged-union"):
            choices = schema["choices"]
            for choice in choices.values() if isinstance(choices, dict) else choices:
                yield from self._shapes(choice[0] if isinstance(choice, tuple) else choice)
        elif kind == "chain":
            yield from self._shapes(schema["steps"][0])
        elif kind == "call":  # a NamedTuple
            arguments = schema["arguments_schema"].get("arguments_schema", ())
            yield {"type": "tuple", "items_schema": [each["schema"] for each in arguments]}
        elif kind == "named-tuple":
            yield {"type": "tuple", "items_schema": [each["schema"] for each in schema["fields"]]}
        elif inner := schema.get("schema") or schema.get("json_schema") or schema.get("lax_schema"):
            yield from self._shapes(inner)
        elif kind:
            yield schema

    def _match_score(self, members: dict[str, msgspec.Raw], shape: CoreSchema) -> tuple[bool, int]:
        """Score how well an object matches one member of a union: first by its tags, then by its names."""
        if shape["type"] == "dict":
            return True, -1
        fields = self._fields[id(shape)]
        has_tags = all(
            self._allows(field.schema, members[field.written]) for field in fields if field.written in members
        )
        names = [[field.written, *(path[0] for path in field.read)] for field in fields]
        absent = sum(members.keys().isdisjoint(each) for each in names)
        return has_tags, -absent - len(members.keys() - {name for each in names for name in each})

    def _allows(self, schema: CoreSchema, json: msgspec.Raw) -> bool:
        if schema["type"] == "default":
            schema = schema["schema"]
        if schema["type"] != "literal":
            return True
        return msgspec.json.decode(json) in [getattr(each, "value", each) for each in schema["expected"]]

    def _renamed_fields(self, members: dict[str, msgspec.Raw], fields: list[_Field]) -> dict[str, Any]:
        found = [next((path for path in field.read if _has(members, path)), None) for field in fields]
        in_use = {path[0] for path in found if path}
        result: dict[str, Any] = dict(members)
        moves = []
        for field, path in zip(fields, found, strict=True):
            if path and len(path) == 1:
                result[str(path[0])] = self._renamed(members[str(path[0])], field.schema)
            # If the model reads the written name as another field, the value stays there, as it would in JSON
            # from another system.
            elif not path and field.written not in in_use and _has_written_value(members, field):
                result.pop(field.written, None)
                moves.append((field.read[0], self._renamed(members[field.written], field.schema)))
        for path, value in moves:
            result = _with(result, path, value)
        return result


def _nodes(value: Any, config: Mapping[str, Any]) -> Iterator[tuple[CoreSchema, Mapping[str, Any]]]:
    """Yield every schema inside a core schema, with the configuration of the class that it belongs to."""
    if isinstance(value, dict):
        if isinstance(value.get("type"), str):
            config = value.get("config", config)
            yield value, config
            value = [each for key, each in value.items() if key not in _NOT_SCHEMAS]
        else:
            value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _nodes(each, config)


def _fields_of(schema: CoreSchema, config: Mapping[str, Any]) -> list[_Field]:
    return [
        _Field(
            field.get("serialization_alias") or name,
            accepted_paths(name, field.get("validation_alias"), config),
            field["schema"],
        )
        for name, field in named_fields(schema)
    ]


def _item(schemas: Any, index: int) -> Any:
    """Return the schema of an item. A tuple has one per position, and its last covers any further items."""
    return schemas[min(index, len(schemas) - 1)] if isinstance(schemas, list) else schemas


def _parsed(json: Any, decode: Any) -> Any:
    """Return an object's members or an array's items, or None if the value is of another kind."""
    if not isinstance(json, msgspec.Raw):
        return json if isinstance(json, dict if decode is _as_object else list) else None
    with suppress(msgspec.ValidationError):
        return decode(json)
    return None


def _has(json: Any, path: Path) -> bool:
    try:
        for step in path:
            json = _parsed(json, _decoder_for(step))[step]
    except (LookupError, TypeError):
        return False
    return True


def _has_written_value(members: dict[str, msgspec.Raw], field: _Field) -> bool:
    """Whether the written name holds the field's value, rather than the start of a nested alias path."""
    if field.written not in members:
        return False
    steps = [path[1] for path in field.read if path[0] == field.written and len(path) > 1]
    return all(_parsed(members[field.written], _decoder_for(step)) is None for step in steps)


def _decoder_for(step: str | int) -> Any:
    return _as_object if isinstance(step, str) else _as_array


def _with(json: Any, path: Path, value: Any) -> Any:
    """Return the JSON with a value set at a path, creating objects and arrays along the path as needed."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        members = _parsed(json, _as_object) or {}
        return members | {step: _with(members.get(step), rest, value)}
    items = _parsed(json, _as_array) or []
    items += [None] * (max(step + 1, -step) - len(items))
    items[step] = _with(items[step], rest, value)
    return items
