"""Whether a reader's JSON Schema accepts all that a writer's allows.

It looks for a proof, keyword by keyword. Where it finds none it reports a misfit, so it may be
too strict and is never too lenient.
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
    in_words,
    keeps,
    kinds_of,
    states,
    subschemas,
    values_of,
)
from postroad.contracts.schema_tree import Node, Unjudgeable, same_value
from postroad.core.serialization.schemas import under_aliases

MAX_STEPS = 50_000

Problem: TypeAlias = Literal["type", "value", "required", "unknown", "dropped", "rule", "unjudged"]

_JUDGED = {
    *TEXT_RULES,
    *(f"{end}{size}" for end in ("min", "max") for size in SIZES.values()),
    *("type", "enum", "$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("items", "prefixItems", "contains", "uniqueItems"),
    *("properties", "patternProperties", "additionalProperties", "propertyNames"),
    *("required", "dependentRequired", "dependentSchemas"),
}
# What these mean depends on the keywords around them.
_CONTEXTUAL = re.compile(r"\$(dynamic|recursive)Ref|(min|max)Contains|unevaluated.*")


class Misfit(NamedTuple):
    path: str  # such as `lines[].sku`, and empty for the whole message
    problem: Problem
    written: str = ""
    read: str = ""


def misfits(writer: Any, reader: Any, *, closed: bool = False, every_field: bool = False) -> list[Misfit]:
    """A `closed` writer writes no property that it does not declare, as is true of a class.

    With `every_field`, the reader must also declare each property that the writer does.
    """
    try:
        return list(dict.fromkeys(_Comparison(closed, every_field).fit([Node(writer)], Node(reader), "")))
    except Unjudgeable as error:
        return [Misfit("", "unjudged", read=str(error))]
    except RecursionError:
        return [Misfit("", "unjudged", read="it is nested too deeply")]
    except (TypeError, ValueError, AttributeError, ArithmeticError, re.error):
        return [Misfit("", "unjudged", read="it is no valid JSON Schema")]


class _Comparison:
    def __init__(self, closed: bool, every_field: bool) -> None:
        self._closed = closed
        self._every_field = every_field
        self._assumed: set[object] = set()
        self._steps = 0

    def fit(self, facts: Facts, reader: Node, path: str) -> list[Misfit]:
        """Compare at a new place in the value. In a recursive type, what is being proved is assumed."""
        question = (frozenset(fact.identity for fact in facts), reader.identity)
        if question in self._assumed or not reader.rules or any(map(reader.is_same, facts)):
            return []
        if reader.rules.get("enum") and not kinds_of([reader]):
            raise Unjudgeable("its type allows none of the values that it lists")
        self._assumed.add(question)
        try:
            cases = [(case, kind) for case in self._cases([], facts) for kind in kinds_of(case)]
            found = [each for case, kind in cases for each in self._fit_case(case, kind, reader, path)]
        finally:
            self._assumed.discard(question)
        retyped = Misfit(
            path, "type", in_words({kind for _, kind in cases}), in_words(self._all_kinds(reader))
        )
        return [retyped if each == Misfit(path, "type") else each for each in found]

    def _cases(self, known: Facts, pending: Facts) -> Iterator[Facts]:
        """The ways to match all the schemas, with one branch taken from every union."""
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
            raise Unjudgeable("it has too many alternatives")

    def _all_kinds(self, node: Node) -> set[str]:
        return {kind for case in self._cases([], [node]) for kind in kinds_of(case)}

    def _fit_case(self, facts: Facts, kind: str, reader: Node, path: str) -> Iterator[Misfit]:
        self._step()
        if any(map(reader.is_same, facts)):
            return
        if kind not in reader.kinds:
            yield Misfit(path, "type")
            return
        values = values_of(facts, kind)
        if values is not None and len(values) > 1 and ("anyOf" in reader.rules or "oneOf" in reader.rules):
            for value in values:  # each may find its own branch
                yield from self._fit_case([*facts, Node({"enum": [value]})], kind, reader, path)
            return
        for conjunct in reader.conjuncts():
            yield from self._fit_case(facts, kind, conjunct, path)
        yield from self._fit_logic(facts, kind, reader, path)
        yield from _fit_scalar(facts, kind, values, reader, path)
        if kind == "array":
            yield from self._fit_array(facts, reader, path)
        elif kind == "object":
            yield from self._fit_object(facts, reader, path)
        for keyword, value in reader.rules.items():
            if keyword not in _JUDGED and (
                _CONTEXTUAL.fullmatch(keyword) or not states(facts, keyword, value)
            ):
                yield Misfit(path, "unjudged", read=f"it uses {keyword}")

    def _fit_logic(self, facts: Facts, kind: str, reader: Node, path: str) -> Iterator[Misfit]:
        for union in "anyOf", "oneOf":
            if union not in reader.rules:
                continue
            branches = [each for each in reader.children(union) if not self._excludes(facts, kind, each)]
            if union == "oneOf" and len(branches) > 1 and not self._has_union(facts, reader):
                yield Misfit(path, "unjudged", read="a value may match several branches of its oneOf")
            elif branches:
                yield from min((list(self._fit_case(facts, kind, each, path)) for each in branches), key=len)
            elif kind in self._all_kinds(reader):
                yield Misfit(path, "rule", read="the alternatives that it lists")
            else:
                yield Misfit(path, "type")
        if "not" in reader.rules:
            refused = reader.child(reader.rules["not"])
            is_refused = (not _strictly(refused, other) for other in subschemas(facts, "not"))
            if not self._excludes(facts, kind, refused) and not any(is_refused):
                yield Misfit(path, "rule", read="not")
        if "if" in reader.rules:
            condition = reader.child(reader.rules["if"])
            alike = [
                each
                for each in facts
                if "if" in each.rules and condition.is_same(each.child(each.rules["if"]))
            ]
            for branch in "then", "else":
                wanted = reader.child(reader.rules.get(branch, True))
                yield from self._fit_case([*facts, *subschemas(alike, branch)], kind, wanted, path)

    def _has_union(self, facts: Facts, reader: Node) -> bool:
        """Whether the value is known to match just one of the same branches."""
        wanted = reader.children("oneOf")
        return any(
            len(known := fact.children("oneOf")) == len(wanted)
            and all(sum(map(each.is_same, known)) == sum(map(each.is_same, wanted)) for each in wanted)
            for fact in facts
        )

    def _excludes(self, facts: Facts, kind: str, branch: Node) -> bool:
        """Whether no such value matches the branch: by its kind, its value, or a tag among its properties."""
        for case in self._cases(facts, [branch]):
            if kind not in kinds_of(case):
                continue
            required = [name for fact in case for name in fact.rules.get("required", ())]
            members = [declared_for(case, name) for name in required if kind == "object"]
            tags = [member for member in members if any("enum" in each.rules for each in member)]
            if all(map(kinds_of, tags)):
                return False
        return True

    def _fit_array(self, facts: Facts, reader: Node, path: str) -> Iterator[Misfit]:
        longest = max(len(each.rules.get("prefixItems", ())) for each in [*facts, reader])
        most = min(fact.rules.get("maxItems", math.inf) for fact in facts)
        for index in range(int(min(longest + 1, most))):
            place = f"{path}[{index if index < longest else ''}]"
            yield from self.fit([fact.item(index) for fact in facts], reader.item(index), place)
        if reader.rules.get("uniqueItems") and most > 1 and not states(facts, "uniqueItems", True):
            yield Misfit(path, "rule", read="uniqueItems")
        if "contains" in reader.rules:
            wanted = reader.child(reader.rules["contains"])
            sure = [fact for fact in facts if fact.rules.get("minContains") != 0]
            if all(self.fit([each], wanted, path) for each in subschemas(sure, "contains")):
                yield Misfit(path, "rule", read="contains")

    def _fit_object(self, facts: Facts, reader: Node, path: str) -> Iterator[Misfit]:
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
                yield Misfit(_member(path, name), "required")
        for name in written if is_closed else written | read:
            known = [each for fact in facts for each in applied_to(fact, name)]
            if self._every_field and "properties" in rules and name not in read:
                yield Misfit(_member(path, name), "dropped")
                continue
            for wanted in applied_to(reader, name):
                found = self.fit(known, wanted, _member(path, name))
                yield from (
                    [Misfit(_member(path, name), "unknown")] if found and wanted.schema is False else found
                )
        if not is_closed:
            yield from self._fit_other_properties(facts, reader, _member(path, "*"))
        if "propertyNames" in rules:
            names = [Node({"type": "string"}), *subschemas(facts, "propertyNames")]
            yield from self.fit(names, reader.child(rules["propertyNames"]), _member(path, "(a name)"))
        for name, needed in rules.get("dependentRequired", {}).items():
            sure = present.union(*(fact.rules.get("dependentRequired", {}).get(name, ()) for fact in facts))
            yield from (Misfit(_member(path, each), "required") for each in needed if each not in sure)
        for name, schema in rules.get("dependentSchemas", {}).items():
            then = [fact.child(fact.rules.get("dependentSchemas", {}).get(name, True)) for fact in facts]
            yield from self._fit_case([*facts, *then], "object", reader.child(schema), path)

    def _fit_other_properties(self, facts: Facts, reader: Node, path: str) -> Iterator[Misfit]:
        """Those that neither side names. For any of them, each fact applies one of a few schemas."""
        patterns = reader.rules.get("patternProperties", {})
        for pattern, schema in [*patterns.items(), (None, reader.rules.get("additionalProperties", True))]:
            attempts = []
            for fact in facts:
                own = fact.rules.get("patternProperties", {})
                possible = [own[each] for each in own if pattern is not None or each not in patterns]
                possible.append(fact.rules.get("additionalProperties", True))
                attempts.append(
                    [
                        misfit
                        for each in ([own[pattern]] if pattern in own else possible)
                        for misfit in self.fit([fact.child(each)], reader.child(schema), path)
                    ]
                )
            yield from min(reversed(attempts), key=len)


def _strictly(writer: Node, reader: Node) -> list[Misfit]:
    return _Comparison(closed=False, every_field=False).fit([writer], reader, "")


def _fit_scalar(
    facts: Facts, kind: str, values: list[Any] | None, reader: Node, path: str
) -> Iterator[Misfit]:
    rules = reader.rules
    if "enum" in rules:
        if values is None:
            yield Misfit(path, "rule", read=f"one of {', '.join(map(repr, rules['enum']))}")
        for value in values or ():
            if not any(same_value(value, allowed) for allowed in rules["enum"]):
                yield Misfit(path, "value", written=repr(value))
    for keyword in rules:
        if not keeps(facts, kind, values, keyword, rules[keyword]):
            yield Misfit(path, "rule", read=f"{keyword} {rules[keyword]}")


def _member(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
