from hypothesis import given
from hypothesis import strategies as st

from postroad.brokers import CONFIRMED, Departure, Outcome
from postroad.brokers.ordering import BEHIND, Suspect, publish_in_key_order
from postroad.core.envelope import Envelope

REFUSED = Outcome("undeliverable", "bad")


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.booleans())))
def test_a_refusal_stops_its_key_and_blames_no_neighbour(plan):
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

    expected, stopped = [], set()
    for key, bad in plan:
        expected.append(BEHIND if key and key in stopped else REFUSED if bad else CONFIRMED)
        if bad:
            stopped.add(key)
    assert publish_in_key_order(batch, send) == expected
    for key in "abc":
        confirmed = [n for n, outcome in enumerate(expected) if outcome == CONFIRMED and plan[n][0] == key]
        assert [n for n in arrived if plan[n][0] == key] == confirmed
