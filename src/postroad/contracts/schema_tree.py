"""A JSON Schema as a tree of nodes, with the keywords of every draft normalised to draft 2020-12."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")

# These keywords describe a value or hold definitions, and constrain nothing.
_ANNOTATIONS = {
    *("$anchor", "$defs", "$id", "$schema", "definitions", "discriminator", "id"),
    *("$comment", "default", "deprecated", "description", "example", "examples", "title"),
    *("readOnly", "writeOnly"),
}


class Undecidable(Exception):
    """The comparison cannot decide, which counts as a breaking change."""


def kind_of(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return "integer"
    return KINDS[(type(None), bool, int, float, str, list, dict).index(type(value))]


def same_value(first: Any, second: Any) -> bool:
    """JSON equality, which differs from `==` in that true is not 1."""
    if kind_of(first) != kind_of(second):
        return False
    if isinstance(first, list):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same_value(first[k], second[k]) for k in first)
    return bool(first == second)


class Node:
    def __init__(self, schema: Any, document: Any = None) -> None:
        if not isinstance(schema, bool | dict):
            raise Undecidable("it is no JSON Schema")
        self.schema = schema
        self.document = schema if document is None else document

    def child(self, schema: Any) -> "Node":
        return Node(schema, self.document)

    @property
    def identity(self) -> tuple[int, int]:
        return id(self.schema), id(self.document)

    @cached_property
    def rules(self) -> dict[str, Any]:
        """The keywords that constrain a value, as draft 2020-12 spells them."""
        if isinstance(self.schema, bool):
            return {} if self.schema else {"type": []}
        rules = {k: v for k, v in self.schema.items() if k not in _ANNOTATIONS and not k.startswith("x-")}
        if isinstance(rules.get("type"), str):
            rules["type"] = [rules["type"]]
        if "const" in rules and "enum" not in rules:
            rules["enum"] = [rules.pop("const")]
        for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
            if isinstance(rules.get(exclusive), bool) and rules.pop(exclusive) and bound in rules:
                rules[exclusive] = rules.pop(bound)
        further_items = rules.pop("additionalItems", True)
        if isinstance(rules.get("items"), list):
            rules["prefixItems"], rules["items"] = rules["items"], further_items
        for name, needs in rules.pop("dependencies", {}).items():
            keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
            rules[keyword] = {**rules.get(keyword, {}), name: needs}
        return rules

    @cached_property
    def kinds(self) -> set[str]:
        """The kinds that the node's own `type` and `enum` allow. Here `number` means a non-integer."""
        kinds = set(self.rules.get("type", KINDS))
        if "number" in kinds:
            kinds.add("integer")
        if "type" not in self.rules and "enum" in self.rules:
            return set(map(kind_of, self.rules["enum"]))
        return kinds

    def children(self, keyword: str) -> list["Node"]:
        return [self.child(schema) for schema in self.rules.get(keyword, ())]

    def item(self, index: int) -> "Node":
        prefix = self.rules.get("prefixItems", ())
        return self.child(prefix[index] if index < len(prefix) else self.rules.get("items", True))

    def conjuncts(self) -> list["Node"]:
        """The other schemas that a value must match too."""
        referred = [self._follow(self.rules["$ref"])] if "$ref" in self.rules else []
        return referred + self.children("allOf")

    def _follow(self, reference: str) -> "Node":
        if reference == "#" or reference.startswith("#/"):
            target = self.document
            for step in reference.split("/")[1:]:
                name = step.replace("~1", "/").replace("~0", "~")
                target = target.get(name) if isinstance(target, dict) else None
        else:
            named = (each for each in _objects(self.document) if each.get("$id") == reference)
            target = next(named, None) if reference.startswith("#") else None
        if target is None:
            raise Undecidable(f"it refers to {reference}, which is not in the schema")
        return self.child(target)

    def is_same(self, other: "Node") -> bool:
        """Whether the two schemas are identical, including everything that they refer to."""
        pending, seen = [(self, other)], set()
        while pending:
            mine, theirs = pending.pop()
            if not same_value(mine.schema, theirs.schema):
                return False
            for each in _objects(mine.schema):
                if "$dynamicRef" in each or "$recursiveRef" in each:
                    return same_value(self.document, other.document) and same_value(self.schema, other.schema)
                if isinstance(reference := each.get("$ref"), str) and reference not in seen:
                    seen.add(reference)
                    pending.append((self._follow(reference), other._follow(reference)))
        return True


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _objects(member)
