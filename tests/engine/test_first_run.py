PAYMENTS = """
@command("payments.apply", key="account", id="payment_id")
@dataclass
class ApplyPayment:
    payment_id: str
    account: str
    cents: int

@event("payments.applied", key="account")
@dataclass
class PaymentApplied:
    account: str
    cents: int

bus = Bus("payments")

@bus.handler
def apply(payment: ApplyPayment, db: Db) -> PaymentApplied:
    execute(db, "update account set cents = cents + ? where id = ?", payment.cents, payment.account)
    return PaymentApplied(payment.account, payment.cents)

@bus.handler
async def announce(applied: PaymentApplied) -> None:
    with (HERE / "announced").open("a") as file:
        file.write(f"{applied.cents} ")
"""


def test_a_payment_is_applied_once_and_its_event_follows_in_order(any_project):
    app = any_project.write(PAYMENTS)
    any_project.query("create table account (id text primary key, cents integer)")
    any_project.query("insert into account values ('a', 0)")

    app.bus.send_many(app.ApplyPayment(f"p{n}", "a", n) for n in (1, 2, 1, 3))
    any_project.run_until_idle()

    assert any_project.query("select cents from account") == [(6,)]
    assert (any_project.folder / "announced").read_text() == "1 2 3 "
