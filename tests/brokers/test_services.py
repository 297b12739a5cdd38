"""Services with separate stores, on each broker."""

from tests.support.waiting import eventually

PAYMENTS = """
    @command(NS + ".pay", key="account", id="id")
    @dataclass
    class Pay:
        id: str
        account: str
        number: int

    @event(NS + ".paid", key="account")
    @dataclass
    class Paid:
        account: str
        number: int
"""
BANK = """
    @bus.handler
    def pay(payment: Pay, db: Db) -> Paid:
        record(db, payment.account, payment.number)
        return Paid(payment.account, payment.number)
"""
SHOP = """
    @bus.handler
    def paid(event: Paid, db: Db):
        record(db, event.account, event.number)
"""


def test_commands_wait_in_sight_for_their_queue_and_events_come_back(broker, new_site):
    shop = new_site("shop", broker.url).write(PAYMENTS, SHOP)
    shop.bus.send_many(shop.app.Pay(f"p{n}", f"a{n % 5}", n) for n in range(50))
    shop.start().connected()
    eventually(lambda: {state for state, _, _ in shop.unfinished()} == {"waiting", "held"})
    assert {attempts for _, _, attempts in shop.unfinished()} == {0}
    bank = new_site("bank", broker.url, postgres=True).write(PAYMENTS, BANK).start()
    shop.await_effects(50)
    expected = {f"a{k}": [str(n) for n in range(k, 50, 5)] for k in range(5)}
    assert shop.by_key() == bank.by_key() == expected
    eventually(lambda: shop.unfinished() == bank.unfinished() == [])
