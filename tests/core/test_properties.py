"""Property tests that compare the pure logic with simpler reference implementations."""

import json
import re
from urllib.parse import quote

from hypothesis import given
from hypothesis import strategies as st

from postroad import InvalidMessage, Retry
from postroad.core import limits
from postroad.core.address import Address
from postroad.core.messages import topics
from postroad.core.messages.keys import key_text
from postroad.core.runs.settlement import Settlement, StateWrite
from postroad.core.serialization.canonical import same_content

values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 5) | st.text('a[]{}"\\', max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab[", max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


def words_match(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(words_match(pattern[1:], words[skipped:]) for skipped in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and words_match(pattern[1:], words[1:])


@given(
    st.lists(st.sampled_from(["a", "b+", "a\\", "*", "#"]), min_size=1, max_size=4),
    st.lists(st.lists(st.sampled_from(["a", "b+", "a\\", "bb"]), min_size=1, max_size=4), min_size=10),
)
def test_patterns_match_word_by_word_and_the_rough_test_misses_nothing(pattern, channels):
    topic = ".".join(pattern)
    rough = ".*".join(map(re.escape, topics.like_prefilter(topic).split("%")))
    for words in channels:
        expected = words_match(pattern, words)
        assert topics.matches(topic, ".".join(words)) == expected
        assert not expected or re.fullmatch(rough, ".".join(words))


@given(st.sets(st.tuples(*[st.text("a/\\", max_size=2)] * 2), min_size=20))
def test_different_pairs_are_different_keys(pairs):
    assert len(set(map(key_text, pairs))) == len(pairs)


@given(values, values)
def test_content_is_the_same_exactly_when_the_json_is(first, second):
    plain = json.dumps(first).encode()
    assert same_content(plain, json.dumps(first, indent=2, sort_keys=True).encode())
    are_equal = json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)
    assert same_content(plain, json.dumps(second).encode()) == are_equal


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@given(values, st.integers(96, 101))
def test_nesting_is_counted_exactly_whatever_strings_hold(value, wrappers):
    for _ in range(wrappers):
        value = [value]
    try:
        limits.check_nesting(json.dumps(value).encode())
    except InvalidMessage:
        assert depth(value) > limits.MAX_NESTING
    else:
        assert depth(value) <= limits.MAX_NESTING


@given(st.text(st.characters() | st.sampled_from("\0\ud800")), st.integers(1, 3000))
def test_any_error_text_becomes_storable(text, times):
    stored = limits.storable(text * times)
    assert b"\0" not in stored.encode()
    assert len(stored) < 7 * limits.MAX_ERROR_TEXT


@given(st.floats(0, 1000), st.floats(0, 1000), st.integers(1, 10_000))
def test_the_backoff_stays_between_delay_and_max_delay(delay, max_delay, attempt):
    pause = Retry(delay=delay, max_delay=max_delay).pause_after(attempt)
    assert delay - 1e-9 <= pause <= max(delay, max_delay) + 1e-9


def test_the_backoff_doubles_with_jitter():
    pauses = {Retry().pause_after(4) for _ in range(20)}
    assert len(pauses) > 1 and all(6 <= pause <= 10 for pause in pauses)


@given(st.text("Z9@:/?#%& é", max_size=6), st.booleans(), st.booleans())
def test_a_password_is_never_shown(middle, is_quoted, is_in_query):
    password = f"hush{middle}secret"
    spelled = quote(password, safe="") if is_quoted or is_in_query else password
    url = (
        f"postgresql://me@db/shop?password={spelled}" if is_in_query else f"postgresql://me:{spelled}@db/shop"
    )
    address = Address.of(url)
    shown = f"{address} {address!r} {address.scrub(f'cannot use {url} with {password}')}"
    assert "hush" not in shown and "secret" not in shown


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["x", "y", None]), st.none() | st.binary())))
def test_net_writes_leave_what_all_the_writes_would(writes):
    def after(writes):
        state = {(key, part): b"old" for key in "ab" for part in "xyz"}
        for write in writes:
            for place in [
                place for place in state if place[0] == write.key and write.part in (None, place[1])
            ]:
                state[place] = write.value
        return state

    all_writes = [StateWrite(key, part, part and value) for key, part, value in writes]
    cleared, net = Settlement(1, 1, writes=all_writes).net_writes()
    assert after([*(StateWrite(key, None, None) for key in cleared), *net]) == after(all_writes)
