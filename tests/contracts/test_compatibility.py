import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator

from postroad.contracts.compatibility import find_mismatches

# Where Apicurio's verdict differs from ours: ours, and for a change that we refuse a value that it breaks.
DISPUTED = {
    "Complex: anyOf 1": ("both", None),
    "Complex: oneOf 1": ("none", "7 chars"),
    "Complex: oneOf 3": ("none", "ab"),
}


def verdict(original, updated):
    is_backward, is_forward = not find_mismatches(original, updated), not find_mismatches(updated, original)
    return ["none", "forward", "backward", "both"][2 * is_backward + is_forward]


def test_the_verdicts_agree_with_apicurios(shared_data):
    cases = json.loads((shared_data / "jsonschema-compat/compatibility-test-data.json").read_text())["tests"]
    agreed = Counter()
    for case in cases:
        ours, witness = DISPUTED.get(case["id"], (case["compatibility"], None))
        assert verdict(case["original"], case["updated"]) == ours, case["id"]
        agreed[ours == case["compatibility"]] += 1
        if witness:
            assert Draft7Validator(case["original"]).is_valid(witness)
            assert not Draft7Validator(case["updated"]).is_valid(witness)
        elif case["id"] in DISPUTED:  # maxLength lets all but strings pass, so both accept everything
            assert all(
                Draft7Validator(case[side]).is_valid(v) for side in ("original", "updated") for v in VALUES
            )
    assert agreed == {True: 142, False: 3}


SCALARS = [None, True, False, 0, 1, 2, 3, 4, -1, 0.5, 2.5, "", "a", "b", "ab", "a long text"]
FEW = [None, True, 1, 2.5, "a"]
VALUES = [
    *SCALARS,
    [],
    {},
    *([each] for each in SCALARS),
    *([first, second] for first in FEW for second in FEW),
    *({name: each} for name in ("a", "b", "ab", "c") for each in [*SCALARS, [], {}]),
    *({"a": first, "b": second} for first in FEW for second in FEW),
]
TYPES = st.sampled_from(["null", "boolean", "integer", "number", "string", "array", "object"])
NAMES = st.sampled_from("ab")
LIMITS = (
    "minimum maximum exclusiveMinimum exclusiveMaximum minLength maxLength minItems maxItems minProperties"
)


def merged(rules):
    return st.lists(st.one_of(rules), max_size=3).map(lambda each: {k: v for r in each for k, v in r.items()})


def rule(keywords, values):
    return st.dictionaries(st.sampled_from(keywords.split()), values, min_size=1, max_size=1)


PLAIN = [
    rule("type", TYPES),
    rule("type", st.lists(TYPES, min_size=1, max_size=2, unique=True)),
    rule("enum", st.lists(st.sampled_from(SCALARS), min_size=1, max_size=3)),
    rule(LIMITS, st.integers(0, 2)),
    rule("multipleOf", st.sampled_from([0.5, 1, 2])),
    rule("required", st.lists(NAMES, unique=True)),
    rule("uniqueItems", st.booleans()),
]
SCHEMAS = st.recursive(
    st.booleans() | merged(PLAIN),
    lambda inner: merged(
        [
            *PLAIN[:2],
            PLAIN[5],
            rule("items additionalProperties not contains if then else propertyNames", inner),
            rule("anyOf oneOf allOf prefixItems", st.lists(inner, min_size=1, max_size=2)),
            rule("properties patternProperties dependentSchemas", st.dictionaries(NAMES, inner)),
        ]
    ),
    max_leaves=5,
)


@settings(max_examples=200)
@given(SCHEMAS, SCHEMAS)
def test_what_is_called_safe_refuses_no_value(first, second):
    alike = first | second if isinstance(first, dict) and isinstance(second, dict) else first
    for writer, reader in (first, second), (first, alike), (alike, first), (second, alike):
        if not find_mismatches(writer, reader):
            written, read = Draft202012Validator(writer), Draft202012Validator(reader)
            assert [value for value in VALUES if written.is_valid(value) and not read.is_valid(value)] == []


def nested(depth, leaf):
    for _ in range(depth):
        leaf = {"items": leaf}
    return leaf


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ({"sorted": True}, {"sorted": False}),
        ({"unevaluatedProperties": False, "properties": {"a": {}}}, {"unevaluatedProperties": False}),
        ({"$ref": "other.json"}, {"$ref": "other.json"}),
        ({"type": "string"}, {"$ref": "#"}),
        ({"type": "string"}, {"minLength": "long"}),
        ({}, {"properties": 3}),
        ({}, []),
        (nested(2000, {}), nested(2000, False)),
        ({"allOf": [{"anyOf": [{}, {}]}] * 40}, {"type": "null"}),
    ],
    ids=range(9),
)
def test_what_cannot_be_judged_is_a_mismatch(writer, reader):
    assert {each.problem for each in find_mismatches(writer, reader)} == {"unjudged"}
