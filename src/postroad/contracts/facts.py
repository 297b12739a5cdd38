"""Deductions about a value from its facts: the schemas that it is known to match."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

from postroad.contracts.schema_tree import KINDS, Node, kind_of, same_value

Facts: TypeAlias = Sequence[Node]

TEXT_RULES = ("pattern", "format", "contentEncoding", "contentMediaType")
SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


def satisfies(facts: Facts, kind: str, values: list[Any] | None, keyword: str, limit: Any) -> bool:
    """Whether the value is certain to satisfy a constraint on its length, text or numeric range."""
    stated = [fact.rules[keyword] for fact in facts if keyword in fact.rules]
    if keyword in TEXT_RULES:
        return kind != "string" or limit in stated
    if kind in SIZES and keyword == f"min{SIZES[kind]}":
        return bool(max([*stated, min(map(len, values or [""]))]) >= limit)
    if kind in SIZES and keyword == f"max{SIZES[kind]}":
        return bool(min([*stated, max(map(len, values)) if values else math.inf]) <= limit)
    if kind not in ("integer", "number"):
        return True
    if keyword == "multipleOf":
        divides = [Fraction(str(each)) % Fraction(str(limit)) == 0 for each in [*stated, 1]]
        return any(divides if kind == "integer" else divides[:-1])
    for sign, closed, open in (1, "minimum", "exclusiveMinimum"), (-1, "maximum", "exclusiveMaximum"):
        if keyword in (closed, open):
            bounds = [(sign * f.rules[k], k == open) for f in facts for k in (closed, open) if k in f.rules]
            if values:
                bounds.append((min(sign * value for value in values), False))
            if kind == "integer":
                bounds += [(math.floor(bound) + 1, False) for bound, is_open in bounds if is_open]
            return any(bound >= (sign * limit, keyword == open) for bound in bounds)
    return True


def values_of(facts: Facts, kind: str) -> list[Any] | None:
    """Every allowed value of a kind, or None if they cannot be enumerated."""
    values: list[Any] | None = [None] if kind == "null" else [False, True] if kind == "boolean" else None
    for fact in facts:
        if "enum" in fact.rules:
            listed = [each for each in fact.rules["enum"] if kind_of(each) == kind]
            values = listed if values is None else [each for each in values if each in listed]
    return values


def kinds_of(facts: Facts) -> list[str]:
    return [
        kind for kind in KINDS if all(kind in fact.kinds for fact in facts) and values_of(facts, kind) != []
    ]


def describe_kinds(kinds: set[str]) -> str:
    named = [kind for kind in KINDS if kind in kinds and (kind != "integer" or "number" not in kinds)]
    return "anything" if len(kinds) == len(KINDS) else " or ".join(reversed(named)) or "nothing"


def states(facts: Facts, keyword: str, value: Any) -> bool:
    return any(keyword in fact.rules and same_value(fact.rules[keyword], value) for fact in facts)


def subschemas(facts: Facts, keyword: str) -> list[Node]:
    return [fact.child(fact.rules[keyword]) for fact in facts if keyword in fact.rules]


def declared_for(facts: Facts, name: str) -> list[Node]:
    return [fact.child(fact.rules.get("properties", {}).get(name, True)) for fact in facts]


def applied_to(node: Node, name: str) -> list[Node]:
    """The schemas that a node applies to one property."""
    schemas = [
        each for pattern, each in node.rules.get("patternProperties", {}).items() if re.search(pattern, name)
    ]
    if name in node.rules.get("properties", ()):
        schemas.append(node.rules["properties"][name])
    return [node.child(each) for each in schemas or [node.rules.get("additionalProperties", True)]]
