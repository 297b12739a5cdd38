import re
from collections import Counter
from dataclasses import dataclass
from itertools import permutations

import pytest

from postroad import Bus, Context, DeclarationError, command, event
from postroad.testing import ChaosFailure, chaos
from tests.support.database import connection_type, execute


@command("chaos.pay", key="account")
@dataclass
class Pay:
    account: str
    number: int = 0


@event("chaos.paid", key="account")
@dataclass
class Paid:
    account: str
    number: int = 0


@pytest.fixture
def bus():
    return Bus("bank")


def failure_of(*arguments, **options):
    with pytest.raises(ChaosFailure) as found:
        chaos(*arguments, **options)
    return found.value


@pytest.fixture(params=["sqlite", "postgres"])
def new_store(request):
    if request.param == "sqlite":
        yield "sqlite", None
        return
    postgres, urls = request.getfixturevalue("postgres"), []
    yield "postgresql", lambda: urls.append(postgres.create_database()) or urls[-1]
    for url in urls:
        postgres.drop_database(url)


def test_the_promises_hold_under_every_fault(bus, new_store):
    dialect, store = new_store
    runs, steps = Counter(), []

    @bus.handler
    def pay(payment: Pay, db: connection_type(dialect)) -> Paid:
        runs["pay"] += 1
        execute(db, "insert into ledger (account, number) values (?, ?)", payment.account, payment.number)
        return Paid(payment.account, payment.number)

    @bus.handler
    def count(payments: list[Paid]) -> None:
        pass

    def flow(test):
        runs["sent"] += 8
        db = test.connect()
        execute(db, "create table ledger (id integer primary key autoincrement, account text, number int)")
        db.commit()
        db.close()
        bus.send_many(Pay(account, number) for number in range(4) for account in "ab")
        test.drain()
        expected = [(account, number) for account in "ab" for number in range(4)]
        assert test.execute("select account, number from ledger order by account, id") == expected
        assert len(test.sent(Paid)) == 8 and not test.dead and not test.waiting
        steps.extend(step.text for step in test.steps)

    chaos(flow, bus, runs=5, store=store)
    assert runs["pay"] > runs["sent"]
    for fault in "late", "crashes before", "crashes after", "arrives again":
        assert any(fault in step for step in steps), fault


def test_every_order_of_three_keys_is_tried(bus):
    orders = []

    @bus.handler
    def pay(payment: Pay) -> Paid:
        return Paid(payment.account)

    def flow(test):
        bus.send_many(map(Pay, "abc"))
        test.drain()
        orders.append(tuple(paid.account for paid in test.sent(Paid)))

    chaos(flow, bus, runs=60)
    assert set(orders) == set(permutations("abc"))


@pytest.mark.parametrize("is_idempotent", [False, True])
def test_an_outside_call_needs_its_idempotency_key(bus, is_idempotent):
    @bus.resource
    def gateway() -> dict:
        raise AssertionError("the real one")

    @bus.handler
    def pay(payment: Pay, ctx: Context, charges: dict) -> None:
        charges[ctx.id if is_idempotent else len(charges)] = payment

    def flow(test):
        charges = test.resources[dict] = {}
        bus.send_many(Pay(str(number)) for number in range(30))
        test.drain()
        assert len(charges) == 30

    if is_idempotent:
        chaos(flow, bus, runs=5)
        return
    failure = failure_of(flow, bus)
    text = str(failure)
    assert re.findall(r"^! +\d+\. (.*)", text, re.M) == ["its worker crashes before the commit"]
    assert len(text.splitlines()) < 25 < len(failure.steps) and f"seed={failure.seed}." in text
    assert isinstance(failure.__cause__, AssertionError)
    assert failure_of(flow, bus, seed=failure.seed).steps == failure.steps


def test_a_sender_that_sends_twice_needs_a_declared_id(bus):
    @bus.handler
    def pay(payment: Pay) -> Paid:
        return Paid(payment.account)

    def flow(test):
        bus.send(Pay("a"))
        test.drain()
        if len(test.sent(Paid)) != 1:
            pytest.fail("paid twice")

    assert "Pay(account='a', number=0) is sent a second time" in failure_of(flow, bus, sent_twice=[Pay]).steps


def test_a_crash_after_the_commit_loses_what_a_resource_remembered(bus):
    @bus.resource
    def memory() -> list:
        return []

    @bus.handler
    def pay(payment: Pay, seen: list) -> Paid:
        seen.append(payment)
        return Paid(payment.account, len(set(map(repr, seen))))

    def flow(test):
        bus.send_many([Pay("a", 1), Pay("a", 2)])
        test.drain()
        return test.sent(Paid)[-1].number == 2

    assert any("crashes" in step for step in failure_of(flow, bus).steps)


def test_the_invariant_is_checked_after_every_commit(bus):
    @bus.handler
    def pay(payment: Pay) -> Paid:
        return Paid(payment.account)

    def flow(test):
        bus.send_many(map(Pay, "ab"))
        test.drain()

    failure = failure_of(flow, bus, invariant=lambda test: test.sent(Paid) != [Paid("b")])
    assert failure.steps == ["pay gets Pay(account='b', number=0)"]


def test_a_flow_that_fails_without_faults_fails_plainly(bus):
    with pytest.raises(ZeroDivisionError):
        chaos(lambda test: 1 / 0, bus)


def test_a_flow_that_could_not_run_is_refused(bus):
    async def flow(test):
        pass

    for arguments, options in ((flow, bus), {}), ((bus, flow), {}), ((print, bus), {"runs": 0}):
        with pytest.raises(DeclarationError):
            chaos(*arguments, **options)
