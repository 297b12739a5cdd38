"""An edit never moves a masked value to another owner."""

import json
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, Reject, command, document
from postroad.core.messages.sensitive import MASK, masked_json, scrubbed
from postroad.operations import Refused, Selection
from postroad.operations.dead.unmasking import restored_json
from postroad.testing import Harness


@document("edits.payment", sensitive="card")
@dataclass
class Payment:
    holder: str
    card: str

    def __post_init__(self):
        if self.holder == "nobody":
            raise ValueError(f"{self.card[-6:]} has no holder")


@command("edits.split")
@dataclass
class Split:
    payments: list[Payment]


def pay(holder, card=MASK):
    return {"holder": holder, "card": card}


def edit(original, new):
    stored = json.dumps(original).encode()
    return json.loads(restored_json(json.dumps(new).encode(), stored, masked_json(stored, {"card"})))


ANN, BOB, ANN_TOO = pay("ann", "1"), pay("bob", "2"), pay("ann", "3")


def test_reordered_payments_are_charged_to_their_own_cards(store_url, ops):
    bus, charged = Bus("shop"), []

    @bus.handler
    def charge(split: Split) -> None:
        if split.payments[0].holder == "ann":
            raise Reject("bob pays first")
        charged.extend(split.payments)

    def body(*holders):
        return json.dumps({"payments": list(map(pay, holders))}).encode()

    with Harness(bus, store=store_url, raise_errors=False) as test:
        id = bus.send(Split([Payment("ann", "4111-111111"), Payment("bob", "5500-555555")]))
        test.drain()
        with pytest.raises(Refused, match=r"unclear whose masked values belong at `\$.payments\[0\]`"):
            ops.mending.edit(id, body("Bob", "ann"))
        with pytest.raises(Refused, match="not a valid Split") as refusal:
            ops.mending.edit(id, body("nobody", "bob"))
        assert "1111" not in str(refusal.value)
        ops.mending.edit(id, body("bob", "ann"))
        ops.mending.retry(Selection())
        test.drain()
    assert charged == [Payment("bob", "5500-555555"), Payment("ann", "4111-111111")]


@pytest.mark.parametrize(
    ("original", "new", "expected"),
    [
        ([ANN, BOB], [pay("bob")], [BOB]),
        ([ANN, BOB], [pay("cy", "9"), pay("ann"), pay("bob")], [pay("cy", "9"), ANN, BOB]),
        ([ANN, BOB], [pay("anne"), pay("bob")], [pay("anne", "1"), BOB]),
        ([ANN, ANN_TOO], [pay("ann"), pay("anne")], [ANN, pay("anne", "3")]),
        ([ANN, ANN_TOO, BOB], [pay("ann"), pay("ann")], [ANN, ANN_TOO]),
        ([ANN, ANN, BOB], [pay("bob"), pay("ann")], [BOB, ANN]),
        ([ANN, BOB], [pay("bob", "8"), pay("ann", "9")], [pay("bob", "8"), pay("ann", "9")]),
        (
            {"payer": ANN, "payee": BOB},
            {"payee": pay("bo"), "payer": pay("ann")},
            {"payer": ANN, "payee": pay("bo", "2")},
        ),
    ],
)
def test_a_clear_edit_keeps_each_value_with_its_owner(original, new, expected):
    assert edit({"x": original, "note": 1}, {"x": new, "note": 2}) == {"x": expected, "note": 2}


@pytest.mark.parametrize(
    ("original", "new"),
    [
        ([ANN, ANN_TOO], [pay("ann")]),
        ([ANN, ANN_TOO, BOB], [pay("bob"), pay("ann"), pay("ann")]),
        ([ANN, BOB], [pay("bob"), pay("bob")]),
        ([ANN, BOB], [pay("ann"), pay("bob"), pay("bob")]),
        ([ANN, BOB], [pay("Bob"), pay("Ann")]),
        ([ANN, BOB], [pay("Bob"), pay("ann", "9")]),
        ([ANN, BOB], [pay("Bob")]),
        ({"payer": ANN, "payee": BOB}, {"payer": pay("bob"), "payee": pay("ann")}),
        ({"payer": ANN, "payee": BOB}, {"payer": pay("Bob"), "payee": pay("Ann")}),
        ({"payer": ANN}, {"payee": pay("ann")}),
        ({"a": [ANN], "b": [BOB]}, {"a": [pay("bob")], "b": [pay("ann")]}),
        (ANN | {"backup": BOB}, pay("bob") | {"backup": pay("Ann")}),
        (ANN, {"holder": "ann", "pan": MASK}),
        (ANN, pay(MASK)),
    ],
)
def test_an_unclear_edit_is_refused(original, new):
    with pytest.raises(Refused, match=r"unclear whose|only where the original"):
        edit({"x": original}, {"x": new})


def test_a_mask_stands_for_nothing_in_a_body_that_was_hidden():
    with pytest.raises(Refused, match="hidden whole"):
        edit({"pan": "4111"}, {"pan": MASK})


SECRET = "s3cr3t'\n"
documents = st.recursive(
    st.none() | st.integers() | st.sampled_from(["a", "é"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries(
            {}, optional={"a": inner, "b": inner, "Card": st.just(SECRET) | st.just([{"x": SECRET}])}
        )
    ),
)


@given(documents)
def test_masking_hides_a_field_wherever_it_is_and_an_edit_gets_it_back(inner):
    original = {"card": SECRET, "inner": inner}
    content = json.dumps(original).encode()
    masked = masked_json(content, {"card"})

    assert b"s3cr3t" not in masked
    assert "s3cr3t" not in scrubbed(f"bad {original!r}", {"card"}, content)
    assert edit(original, json.loads(masked)) == original


@given(st.lists(st.sampled_from(["ann", "bob", "cy", "di"]), min_size=1, max_size=5), st.data())
def test_whatever_is_moved_or_deleted_no_card_changes_its_holder(holders, data):
    original = [pay(holder, f"{holder} {n}") for n, holder in enumerate(holders)]
    kept = data.draw(st.permutations(holders))[: data.draw(st.integers(1, len(holders)))]
    try:
        saved = edit({"x": original}, {"x": list(map(pay, kept))})["x"]
    except Refused:
        assert len(set(holders)) < len(holders)
    else:
        assert [each["holder"] for each in saved] == kept
        assert all(each in original and saved.count(each) == 1 for each in saved)
