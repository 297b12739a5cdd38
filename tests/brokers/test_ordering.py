import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.brokers import CONFIRMED, Departure, Outcome
from postroad.brokers.protocol import BEHIND
from postroad.brokers.transports.ordering import BatchRefusal, publish_in_key_order
from postroad.core.messages.envelope import Envelope

REFUSED = Outcome("undeliverable", "bad")


def departure(number, key, channel):
    return Departure(
        Envelope(id=str(number), channel=channel, type="t", source="s", body=None, key=key), "event"
    )


KEYS, IS_BAD = st.sampled_from([None, "a", "b", "c"]), st.sampled_from([False] * 5 + [True])


@settings(max_examples=300)
@given(st.lists(st.tuples(KEYS, IS_BAD, st.sampled_from("xxxy")), min_size=6), st.booleans(), st.booleans())
def test_a_refusal_stops_its_key_and_blames_no_neighbour(plan, has_gapless, spans_channels):
    batch = [departure(n, key, channel) for n, (key, _, channel) in enumerate(plan)]
    arrived = []

    def send(messages):
        numbers = [int(message.envelope.id) for message in messages]
        if any(plan[number][1] for number in numbers):
            return [BatchRefusal(REFUSED)] * len(messages)
        arrived.extend(numbers)
        return [CONFIRMED] * len(messages)

    def send_gapless(messages):
        routes = {(envelope.key, envelope.channel) for envelope, _ in messages}
        assert spans_channels or len(routes) == len(dict(routes))
        for number in (int(message.envelope.id) for message in messages):
            if plan[number][1] or not has_gapless:
                return False
            arrived.append(number)
        return True

    expected, stopped = [], set()
    for key, bad, _ in plan:
        expected.append(BEHIND if key and key in stopped else REFUSED if bad else CONFIRMED)
        if bad:
            stopped.add(key)
    assert publish_in_key_order(batch, send, send_gapless, spans_channels) == expected
    for key in "abc":
        confirmed = [n for n, outcome in enumerate(expected) if outcome == CONFIRMED and plan[n][0] == key]
        assert [n for n in dict.fromkeys(arrived) if plan[n][0] == key] == confirmed


@pytest.mark.parametrize(
    ("other_channels", "spans_channels", "sizes"),
    [("", True, [1, 499]), ("xyxy", False, [2, 499, 1, 1, 1]), ("yxyx", True, [2, 502])],
)
def test_a_hot_key_takes_two_round_trips_whatever_its_neighbour_needs(other_channels, spans_channels, sizes):
    batch = [departure(n, "hot", "x") for n in range(500)]
    batch += [departure(500 + n, "other", channel) for n, channel in enumerate(other_channels)]
    trips = []

    def send(messages):
        trips.append(len(messages))
        return [CONFIRMED] * len(messages)

    outcomes = publish_in_key_order(batch, send, lambda messages: bool(send(messages)), spans_channels)
    assert (outcomes, trips) == ([CONFIRMED] * len(batch), sizes)
