"""Deploys that move commands between a handler and a relay. No broker is contacted."""

from tests.subscriptions.messages import Bill, Opened, Refund, collect, numbers

BROKER = "amqp://rabbit.invalid"
RELAY = "postroad.relay"


def claimed(bus, id):
    bus.store.presence.join(id, bus.name, 1)
    try:
        return [each.envelope().data["n"] for each in bus.store.claim(id, id, 1, 1, 100)]
    finally:
        bus.store.presence.terminate(id)


def test_a_deploy_that_swaps_a_handler_for_a_broker_sends_the_backlog_first(new_bus):
    before = new_bus()
    collect(before, "money", Bill | Refund)
    before.send(Bill("a", 1))

    after = new_bus(broker=BROKER)
    collect(after, "money", Refund)
    relay = after.application().register(runs_handlers=True)[RELAY]
    after.send(Bill("a", 2))

    assert claimed(after, relay) == []
    assert after.store.backlog_jobs.work(60)
    assert claimed(after, relay) == [1, 2]


def test_a_command_that_two_relays_have_comes_back_once(new_bus):
    new_bus("other", broker=BROKER).register()
    new_bus(broker=BROKER).send_many([Bill("a", 1), Bill("a", 2)])

    after = new_bus(broker=BROKER)
    collect(after, "bills", Bill)
    ids = after.application().register(runs_handlers=True)

    assert after.store.backlog_jobs.work(60)
    assert (claimed(after, ids["bills"]), claimed(after, ids[RELAY])) == ([1, 2], [])


def test_an_event_still_goes_out_when_its_channel_gets_a_handler(new_bus):
    new_bus(broker=BROKER).send(Opened("a", 1), to="job.bill")

    after = new_bus(broker=BROKER)
    collect(after, "bills", Bill)
    ids = after.application().register(runs_handlers=True)

    assert after.store.backlog_jobs.work(60)
    assert claimed(after, ids[RELAY]) == [1]


def test_ending_a_relay_drops_no_command(new_bus, drain, ops):
    new_bus(broker=BROKER).send_many([Bill("a", 1), Opened("a", 2), Bill("a", 3)])
    ops.subscriptions.unsubscribe(RELAY, force=True)
    assert ops.subscriptions.finish(60)

    after = new_bus()
    seen = collect(after, "bills", Bill)
    assert drain(after) == []
    assert numbers(seen) == [1, 3]
