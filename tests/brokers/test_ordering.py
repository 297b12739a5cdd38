from hypothesis import given
from hypothesis import strategies as st

from postroad.brokers import CONFIRMED, Departure, Outcome
from postroad.brokers.protocol import BEHIND
from postroad.brokers.transports.ordering import BatchRefusal, publish_in_key_order
from postroad.core.messages.envelope import Envelope

REFUSED = Outcome("undeliverable", "bad")


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.booleans())), st.booleans())
def test_a_refusal_stops_its_key_and_blames_no_neighbour(plan, has_gapless):
    batch = [
        Departure(Envelope(id=str(n), channel="c", type="t", source="s", body=None, key=key), "event")
        for n, (key, _) in enumerate(plan)
    ]
    arrived = []

    def send(messages):
        numbers = [int(message.envelope.id) for message in messages]
        if any(plan[number][1] for number in numbers):
            return [BatchRefusal(REFUSED)] * len(messages)
        arrived.extend(numbers)
        return [CONFIRMED] * len(messages)

    def send_gapless(messages):
        for number in (int(message.envelope.id) for message in messages):
            if plan[number][1] or not has_gapless:
                return False
            arrived.append(number)
        return True

    expected, stopped = [], set()
    for key, bad in plan:
        expected.append(BEHIND if key and key in stopped else REFUSED if bad else CONFIRMED)
        if bad:
            stopped.add(key)
    assert publish_in_key_order(batch, send, send_gapless) == expected
    for key in "abc":
        confirmed = [n for n, outcome in enumerate(expected) if outcome == CONFIRMED and plan[n][0] == key]
        assert [n for n in dict.fromkeys(arrived) if plan[n][0] == key] == confirmed


def test_a_hot_key_takes_two_round_trips():
    batch = [
        Departure(Envelope(id=str(n), channel="c", type="t", source="s", body=None, key="k"), "command")
        for n in range(500)
    ]
    trips = []

    def send(messages):
        trips.append(len(messages))
        return [CONFIRMED] * len(messages)

    assert publish_in_key_order(batch, send, lambda messages: bool(send(messages))) == [CONFIRMED] * 500
    assert trips == [1, 499]
