"""Checks whether a reader's JSON Schema accepts every value that a writer's schema allows.

The comparison looks for a proof, keyword by keyword, and reports a mismatch where it finds none. So it may be
too strict, but it is never too lenient.
"""

import math
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from postroad.contracts.facts import (
    SIZES,
    TEXT_RULES,
    Facts,
    applied_to,
    declared_for,
    describe_kinds,
    kinds_of,
    satisfies,
    states,
    subschemas,
    values_of,
)
from postroad.contracts.schema_tree import Node, Undecidable, same_value
from postroad.core.serialization.schemas import under_aliases

MAX_STEPS = 50_000

Problem: TypeAlias = Literal["type", "value", "required", "unknown", "dropped", "rule", "unjudged"]

_SUPPORTED = {
    *TEXT_RULES,
    *(f"{end}{size}" for end in ("min", "max") for size in SIZES.values()),
    *("type", "enum", "$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("items", "prefixItems", "contains", "uniqueItems"),
    *("properties", "patternProperties", "additionalProperties", "propertyNames"),
    *("required", "dependentRequired", "dependentSchemas"),
}
# The meaning of these keywords depends on the keywords around them.
_CONTEXTUAL = re.compile(r"\$(dynamic|recursive)Ref|(min|max)Contains|unevaluated.*")


class Mismatch(NamedTuple):
    path: str  # Such as `lines[].sku`. It is empty for the whole message.
    problem: Problem
    written: str = ""
    read: str = ""


def find_mismatches(
    writer: Any, reader: Any, *, closed: bool = False, every_field: bool = False
) -> list[Mismatch]:
    """List the ways in which `reader` may reject a value that `writer` allows.

    A `closed` writer writes only the properties that it declares, as a class does. With `every_field`, the
    reader must also declare each property that the writer declares.
    """
    try:
        return list(dict.fromkeys(_Comparison(closed, every_field).compare([Node(writer)], Node(reader), "")))
    except Undecidable as error:
        return [Mismatch("", "unjudged", read=str(error))]
    except RecursionError:
        return [Mismatch("", "unjudged", read="it is nested too deeply")]
    except (TypeError, ValueError, AttributeError, ArithmeticError, re.error):
        return [Mismatch("", "unjudged", read="it is no valid JSON Schema")]


class _Comparison:
    def __init__(self, closed: bool, every_field: bool) -> None:
        self._closed = closed
        self._every_field = every_field
        self._assumed: set[object] = set()
        self._steps = 0

    def compare(self, facts: Facts, reader: Node, path: str) -> list[Mismatch]:
        """Compare the schemas at `path`. A comparison that recurses into itself is assumed to succeed."""
        question = (frozenset(fact.identity for fact in facts), reader.identity)
        if question in self._assumed or not reader.rules or any(map(reader.is_same, facts)):
            return []
        if reader.rules.get("enum") and not kinds_of([reader]):
            raise Undecidable("its type allows none of the values that it lists")
        self._assumed.add(question)
        try:
            cases = [(case, kind) for case in self._cases([], facts) for kind in kinds_of(case)]
            found = [each for case, kind in cases for each in self._compare_case(case, kind, reader, path)]
        finally:
            self._assumed.discard(question)
        retyped = Mismatch(
            path, "type", describe_kinds({kind for _, kind in cases}), describe_kinds(self._all_kinds(reader))
        )
        return [retyped if each == Mismatch(path, "type") else each for each in found]

    def _cases(self, known: Facts, pending: Facts) -> Iterator[Facts]:
        """Yield each way to match all the schemas, with one branch chosen from every union."""
        self._step()
        if not pending:
            yield known
            return
        first, *rest = pending
        choices: list[list[Node]] = [[]]
        for union in "anyOf", "oneOf":
            if union in first.rules:
                choices = [[*choice, branch] for choice in choices for branch in first.children(union)]
        for choice in choices:
            yield from self._cases([*known, first], [*first.conjuncts(), *choice, *rest])

    def _step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise Undecidable("it has too many alternatives")

    def _all_kinds(self, node: Node) -> set[str]:
        return {kind for case in self._cases([], [node]) for kind in kinds_of(case)}

    def _compare_case(self, facts: Facts, kind: str, reader: Node, path: str) -> Iterator[Mismatch]:
        self._step()
        if any(map(reader.is_same, facts)):
            return
        if kind not in reader.kinds:
            yield Mismatch(path, "type")
            return
        values = values_of(facts, kind)
        if values is not None and len(values) > 1 and ("anyOf" in reader.rules or "oneOf" in reader.rules):
            for value in values:  # Each value may match a different branch.
                yield from self._compare_case([*facts, Node({"enum": [value]})], kind, reader, path)
            return
        for conjunct in reader.conjuncts():
            yield from self._compare_case(facts, kind, conjunct, path)
        yield from self._compare_logic(facts, kind, reader, path)
        yield from _compare_scalar(facts, kind, values, reader, path)
        if kind == "array":
            yield from self._compare_array(facts, reader, path)
        elif kind == "object":
            yield from self._compare_object(facts, reader, path)
        for keyword, value in reader.rules.items():
            if keyword not in _SUPPORTED and (
                _CONTEXTUAL.fullmatch(keyword) or not states(facts, keyword, value)
            ):
                yield Mismatch(path, "unjudged", read=f"it uses {keyword}")

    def _compare_logic(self, facts: Facts, kind: str, reader: Node, path: str) -> Iterator[Mismatch]:
        for union in "anyOf", "oneOf":
            if union not in reader.rules:
                continue
            branches = [each for each in reader.children(union) if not self._excludes(facts, kind, each)]
            if union == "oneOf" and len(branches) > 1 and not self._has_union(facts, reader):
                yield Mismatch(path, "unjudged", read="a value may match several branches of its oneOf")
            elif branches:
                yield from min(
                    (list(self._compare_case(facts, kind, each, path)) for each in branches), key=len
                )
            elif kind in self._all_kinds(reader):
                yield Mismatch(path, "rule", read="the alternatives that it lists")
            else:
                yield Mismatch(path, "type")
        if "not" in reader.rules:
            refused = reader.child(reader.rules["not"])
            is_refused = (not _strictly(refused, other) for other in subschemas(facts, "not"))
            if not self._excludes(facts, kind, refused) and not any(is_refused):
                yield Mismatch(path, "rule", read="not")
        if "if" in reader.rules:
            condition = reader.child(reader.rules["if"])
            alike = [
                each
                for each in facts
                if "if" in each.rules and condition.is_same(each.child(each.rules["if"]))
            ]
            for branch in "then", "else":
                wanted = reader.child(reader.rules.get(branch, True))
                yield from self._compare_case([*facts, *subschemas(alike, branch)], kind, wanted, path)

    def _has_union(self, facts: Facts, reader: Node) -> bool:
        """Whether the writer has the same `oneOf`, so that the value matches exactly one branch."""
        wanted = reader.children("oneOf")
        return any(
            len(known := fact.children("oneOf")) == len(wanted)
            and all(sum(map(each.is_same, known)) == sum(map(each.is_same, wanted)) for each in wanted)
            for fact in facts
        )

    def _excludes(self, facts: Facts, kind: str, branch: Node) -> bool:
        """Whether the value's kind, its enum or a tag property proves that it cannot match the branch."""
        for case in self._cases(facts, [branch]):
            if kind not in kinds_of(case):
                continue
            required = [name for fact in case for name in fact.rules.get("required", ())]
            members = [declared_for(case, name) for name in required if kind == "object"]
            tags = [member for member in members if any("enum" in each.rules for each in member)]
            if all(map(kinds_of, tags)):
                return False
        return True

    def _compare_array(self, facts: Facts, reader: Node, path: str) -> Iterator[Mismatch]:
        longest = max(len(each.rules.get("prefixItems", ())) for each in [*facts, reader])
        most = min(fact.rules.get("maxItems", math.inf) for fact in facts)
        for index in range(int(min(longest + 1, most))):
            place = f"{path}[{index if index < longest else ''}]"
            yield from self.compare([fact.item(index) for fact in facts], reader.item(index), place)
        if reader.rules.get("uniqueItems") and most > 1 and not states(facts, "uniqueItems", True):
            yield Mismatch(path, "rule", read="uniqueItems")
        if "contains" in reader.rules:
            wanted = reader.child(reader.rules["contains"])
            sure = [fact for fact in facts if fact.rules.get("minContains") != 0]
            if all(self.compare([each], wanted, path) for each in subschemas(sure, "contains")):
                yield Mismatch(path, "rule", read="contains")

    def _compare_object(self, facts: Facts, reader: Node, path: str) -> Iterator[Mismatch]:
        written = dict.fromkeys(name for fact in facts for name in fact.rules.get("properties", ()))
        if isinstance(reader.schema, dict):
            reader = reader.child(under_aliases(reader.schema, written))
        rules, read = reader.rules, reader.rules.get("properties", {})
        present = {name for fact in facts for name in fact.rules.get("required", ())}
        is_closed = self._closed and any("properties" in fact.rules for fact in facts)
        is_closed &= not any(
            f.rules.get("additionalProperties") or "patternProperties" in f.rules for f in facts
        )
        for name in rules.get("required", ()):
            if name not in present:
                yield Mismatch(_member(path, name), "required")
        for name in written if is_closed else written | read:
            known = [each for fact in facts for each in applied_to(fact, name)]
            if self._every_field and "properties" in rules and name not in read:
                yield Mismatch(_member(path, name), "dropped")
                continue
            for wanted in applied_to(reader, name):
                found = self.compare(known, wanted, _member(path, name))
                yield from (
                    [Mismatch(_member(path, name), "unknown")] if found and wanted.schema is False else found
                )
        if not is_closed:
            yield from self._compare_other_properties(facts, reader, _member(path, "*"))
        if "propertyNames" in rules:
            names = [Node({"type": "string"}), *subschemas(facts, "propertyNames")]
            yield from self.compare(names, reader.child(rules["propertyNames"]), _member(path, "(a name)"))
        for name, needed in rules.get("dependentRequired", {}).items():
            sure = present.union(*(fact.rules.get("dependentRequired", {}).get(name, ()) for fact in facts))
            yield from (Mismatch(_member(path, each), "required") for each in needed if each not in sure)
        for name, schema in rules.get("dependentSchemas", {}).items():
            then = [fact.child(fact.rules.get("dependentSchemas", {}).get(name, True)) for fact in facts]
            yield from self._compare_case([*facts, *then], "object", reader.child(schema), path)

    def _compare_other_properties(self, facts: Facts, reader: Node, path: str) -> Iterator[Mismatch]:
        """Compare the properties that neither side names, under each schema that might apply to them."""
        patterns = reader.rules.get("patternProperties", {})
        for pattern, schema in [*patterns.items(), (None, reader.rules.get("additionalProperties", True))]:
            attempts = []
            for fact in facts:
                own = fact.rules.get("patternProperties", {})
                possible = [own[each] for each in own if pattern is not None or each not in patterns]
                possible.append(fact.rules.get("additionalProperties", True))
                attempts.append(
                    [
                        mismatch
                        for each in ([own[pattern]] if pattern in own else possible)
                        for mismatch in self.compare([fact.child(each)], reader.child(schema), path)
                    ]
                )
            yield from min(reversed(attempts), key=len)


def _strictly(writer: Node, reader: Node) -> list[Mismatch]:
    return _Comparison(closed=False, every_field=False).compare([writer], reader, "")


def _compare_scalar(
    facts: Facts, kind: str, values: list[Any] | None, reader: Node, path: str
) -> Iterator[Mismatch]:
    rules = reader.rules
    if "enum" in rules:
        if values is None:
            yield Mismatch(path, "rule", read=f"one of {', '.join(map(repr, rules['enum']))}")
        for value in values or ():
            if not any(same_value(value, allowed) for allowed in rules["enum"]):
                yield Mismatch(path, "value", written=repr(value))
    for keyword in rules:
        if not satisfies(facts, kind, values, keyword, rules[keyword]):
            yield Mismatch(path, "rule", read=f"{keyword} {rules[keyword]}")


def _member(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
