from hypothesis import given
from hypothesis import strategies as st

from postroad.brokers import CONFIRMED, Departure, Outcome
from postroad.brokers.ordering import Suspect, publish_in_key_order
from postroad.brokers.protocol import BEHIND
from postroad.core.messages.envelope import Envelope

REFUSED = Outcome("undeliverable", "bad")


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.booleans())), st.booleans())
def test_a_refusal_stops_its_key_and_blames_no_neighbour(plan, has_trains):
    batch = [
        Departure(Envelope(id=str(n), channel="c", type="t", source="s", body=None, key=key), "event")
        for n, (key, _) in enumerate(plan)
    ]
    arrived = []

    def send(wave):
        numbers = [int(message.envelope.id) for message in wave]
        if any(plan[number][1] for number in numbers):
            return [Suspect(REFUSED)] * len(wave)
        arrived.extend(numbers)
        return [CONFIRMED] * len(wave)

    def send_train(train):
        for number in (int(message.envelope.id) for message in train):
            if plan[number][1] or not has_trains:
                return False
            arrived.append(number)
        return True

    expected, stopped = [], set()
    for key, bad in plan:
        expected.append(BEHIND if key and key in stopped else REFUSED if bad else CONFIRMED)
        if bad:
            stopped.add(key)
    assert publish_in_key_order(batch, send, send_train) == expected
    for key in "abc":
        confirmed = [n for n, outcome in enumerate(expected) if outcome == CONFIRMED and plan[n][0] == key]
        assert [n for n in dict.fromkeys(arrived) if plan[n][0] == key] == confirmed


def test_a_hot_key_takes_two_round_trips():
    batch = [
        Departure(Envelope(id=str(n), channel="c", type="t", source="s", body=None, key="k"), "command")
        for n in range(500)
    ]
    trips = []

    def send(wave):
        trips.append(len(wave))
        return [CONFIRMED] * len(wave)

    assert publish_in_key_order(batch, send, lambda train: bool(send(train))) == [CONFIRMED] * 500
    assert trips == [1, 499]
