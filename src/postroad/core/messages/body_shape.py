"""Tells whether a body is laid out as its schema says, so that masking by name finds every sensitive value.

This is looser than validation. A number where a text belongs, or a missing field, hides nothing from the
masks, and an operator must see such a body to fix it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from postroad.core.serialization.schemas import ALIASES, Schema

_NOTHING: Schema = {"type": "null"}
_SCALAR_KINDS: dict[type, set[str]] = {str: {"string"}, bool: {"boolean"}}


class Shape:
    def __init__(self, schema: Schema, is_sensitive: Callable[[str], bool]) -> None:
        self._whole = schema
        self._is_sensitive = is_sensitive
        self._holding: dict[int, bool] = {}
        self._results: dict[tuple[int, int, bool], bool] = {}
        self.has_sensitive = self._holds(schema)

    def fits(self, body: dict[str, Any]) -> bool:
        self._results.clear()
        return self._fits(body, self._whole)

    def _fits(self, value: Any, schema: Any, in_union: bool = False) -> bool:
        """With `in_union`, the schema is one branch of a union that has a sensitive field in some branch."""
        if value is None or not isinstance(schema, dict):
            return True
        # Without the cache, a recursive union would take exponential time.
        if (key := (id(value), id(schema), in_union)) not in self._results:
            self._results[key] = self._check(value, self._resolved(schema), in_union)
        return self._results[key]

    def _check(self, value: Any, schema: Schema, in_union: bool) -> bool:
        if branches := _branches(schema):
            return any(self._fits(value, each, in_union or self._holds(schema)) for each in branches)
        kind = schema.get("type", ["integer", "boolean"] if "enum" in schema or "const" in schema else None)
        kinds = kind if isinstance(kind, list) else [kind]
        if kind is None:
            return True
        if isinstance(value, dict):
            return "object" in kinds and self._object_fits(value, schema, in_union)
        if isinstance(value, list):
            first = schema.get("prefixItems", [])
            return "array" in kinds and all(
                self._fits(each, first[at] if at < len(first) else schema.get("items"), in_union)
                for at, each in enumerate(value)
            )
        if in_union:
            return not _SCALAR_KINDS.get(type(value), {"number", "integer"}).isdisjoint(kinds)
        return not self._holds(schema)

    def _object_fits(self, value: dict[str, Any], schema: Schema, in_union: bool) -> bool:
        known: dict[str, Any] = {}
        may_be_renamed = in_union and not self._holds(schema)
        for name, member in schema.get("properties", {}).items():
            names = [name, *(member.get(ALIASES, ()) if isinstance(member, dict) else ())]
            known |= dict.fromkeys(names, member)
            if value.keys().isdisjoint(names) and (self._is_sensitive(name) or self._holds(member)):
                may_be_renamed = True
        others = schema.get("additionalProperties")
        for name, each in value.items():
            if self._is_sensitive(name):
                continue
            if name not in known and known and may_be_renamed:
                return False
            if not self._fits(each, known.get(name, others)):
                return False
        return True

    def _holds(self, schema: Any) -> bool:
        """Whether it has a sensitive field at any depth."""
        if id(schema) not in self._holding:
            self._holding[id(schema)] = any(map(self._is_sensitive, self._field_names(schema)))
        return self._holding[id(schema)]

    def _field_names(self, schema: Any) -> Iterator[str]:
        pending, seen = [schema], set()
        while pending:
            if isinstance(each := pending.pop(), dict) and id(each) not in seen:
                seen.add(id(each))
                fields = each.get("properties", {})
                yield from fields
                pending += [*fields.values(), *_branches(each), *each.get("prefixItems", ())]
                pending += [self._resolved(each), each.get("items"), each.get("additionalProperties")]

    def _resolved(self, schema: Schema) -> Schema:
        if "$ref" not in schema:
            return schema
        target: Schema = self._whole.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], _NOTHING)
        return self._resolved(target)


def _branches(schema: Schema) -> list[Any]:
    return [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
