import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, DeclarationError, Envelope
from postroad.core.messages import topics
from tests.subscriptions.messages import Bill, Closed, Opened, StepDone, collect
from tests.support import database


@pytest.fixture
def rows(shared_data):
    rows = json.loads((shared_data / "rabbitmq-topic" / "topic_matching.json").read_text())
    assert len(rows) == 300
    return [(row["pattern"], row["routing_key"], row["matches"]) for row in rows]


def test_python_agrees_with_rabbitmq(rows):
    assert [(topic, key, topics.matches(topic, key)) for topic, key, _ in rows] == rows


def test_postgresql_agrees_with_rabbitmq(rows, postgres_url):
    with database.connect(postgres_url) as db:
        for topic, key, expected in rows:
            arguments = key, topics.like_prefilter(topic), topics.dotted(key), topics.regex(topic)
            assert database.execute(db, "select ? like ? and ? ~ ?", *arguments) == [(expected,)], (
                topic,
                key,
            )


def test_the_stores_route_as_rabbitmq_does(rows, new_bus, drain):
    rows = [row for row in rows if row[0] and row[1]]  # a channel cannot be empty
    bus = new_bus()
    patterns = sorted({topic for topic, _, _ in rows})
    seen = {topic: collect(bus, f"s{n}", Envelope, on=topic) for n, topic in enumerate(patterns)}
    bus.send_many(envelope(key) for key in {key for _, key, _ in rows})
    drain(bus)
    counts = [(topic, key, [each.channel for each in seen[topic]].count(key)) for topic, key, _ in rows]
    assert counts == rows


def envelope(channel):
    return Envelope(id=channel, channel=channel, type=channel, source="test", body=b"{}")


def by_recursion(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(by_recursion(pattern[1:], words[skip:]) for skip in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and by_recursion(pattern[1:], words[1:])


WORDS = st.sampled_from(["a", "b", "a+", "(", "%", "\\", "é"])


@given(
    st.lists(WORDS | st.sampled_from("*#"), min_size=1, max_size=4), st.lists(WORDS, min_size=1, max_size=4)
)
def test_matching_is_word_by_word(pattern, words):
    assert topics.matches(".".join(pattern), ".".join(words)) == by_recursion(pattern, words)


@pytest.mark.parametrize("pattern", ["job.", ".job", "job..x", "job*", "job.#x", "a b", "#.a.#.b.#", 5])
def test_a_malformed_pattern_fails_at_declaration(pattern):
    with pytest.raises(DeclarationError, match="pattern"):
        collect(Bus("shop"), "all", Envelope, on=pattern)


def test_patterns_and_unions_take_just_their_own(new_bus, drain):
    bus = new_bus()
    everything = collect(bus, "everything", Envelope, on="#")
    one_word = collect(bus, "one_word", Envelope, on=["job.*", "job.opened"])
    own = collect(bus, "own", Envelope, on="postroad.#")
    odd = collect(bus, "odd", Envelope, on="a+_%\\(.*")
    union = collect(bus, "union", Opened | Closed)
    narrowed = collect(bus, "narrowed", Opened | StepDone, on="job.#")
    sent = [Opened("a"), StepDone("a"), Closed("a"), Opened("a", 1)]
    bus.send_many([*sent, Bill("a"), envelope("postroad.news"), envelope("a+_%\\(.x")])

    [left] = drain(bus)

    channels = ["job.opened", "job.step.done", "job.closed", "job.opened"]
    assert [each.channel for each in everything] == [*channels, "a+_%\\(.x"]
    assert [each.channel for each in one_word] == ["job.opened", "job.closed", "job.opened"]
    assert [each.channel for each in own + odd] == ["postroad.news", "a+_%\\(.x"]
    assert union == [sent[0], sent[2], sent[3]]
    assert narrowed == [sent[0], sent[1], sent[3]]
    assert (left.message, left.subscription) == (Bill("a"), None)


def test_another_event_on_a_shared_channel_is_skipped(new_bus, drain):
    bus = new_bus()
    seen = collect(bus, "opened", Opened, on="jobs")
    bus.send_many([Closed("a"), Opened("a")], to="jobs")
    assert drain(bus) == []
    assert seen == [Opened("a")]


def test_a_filter_spends_no_rate_and_is_counted(new_bus, harness, store_url):
    bus = new_bus()
    seen = collect(bus, "picky", Opened, where=lambda opened: 1 / opened.n and opened.n % 20 == 0, rate=1)
    with harness(bus) as test:
        bus.send_many(Opened(str(n), n) for n in range(41))
        test.drain()
        assert [each.n for each in seen] == [20]
        test.advance(1)
        assert [each.n for each in seen] == [20, 40]
        [dead] = test.dead
    assert (dead.message.n, dead.reason) == (0, "failed")
    assert "ZeroDivisionError" in dead.error
    assert database.query(store_url, "select sum(handled), sum(filtered) from postroad.statistics") == [
        (2, 38)
    ]


def test_an_async_filter_is_refused():
    async def wanted(opened):
        return False

    with pytest.raises(DeclarationError, match="plain function"):
        collect(Bus("shop"), "picky", Opened, where=wanted)
