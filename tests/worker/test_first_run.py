def test_a_payment_is_applied_once_and_its_event_follows_in_order(any_project):
    app = any_project.load("tests.worker.apps.payments")
    any_project.query("create table account (id text primary key, cents integer)")
    any_project.query("insert into account values ('a', 0)")

    app.bus.send_many(app.ApplyPayment(f"p{n}", "a", n) for n in (1, 2, 1, 3))
    any_project.run_until_idle()

    assert any_project.query("select cents from account") == [(6,)]
    assert (any_project.folder / "announced").read_text() == "1 2 3 "
