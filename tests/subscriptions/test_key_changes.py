"""Order holds when `key=` changes over a backlog.

Most tests make a first message fail, so that a later one is handled early unless it shares the first's key.
"""

import pytest

from tests.support.markers import notes
from tests.support.records import dead_letters, unfinished
from tests.support.waiting import eventually


def deploy(project, key, version=1):
    return project.load("tests.subscriptions.apps.rekeyed", KEY=key, VERSION=version)


def assert_first_blocks_second(project):
    project.run_until_idle()
    assert notes(project, "handled") == []
    (project.folder / "go").touch()
    project.postroad("dead", "retry", "--all")
    project.run_until_idle()
    assert notes(project, "handled") == ["first", "second"]


@pytest.mark.parametrize("is_dead", [False, True], ids=["queued", "dead"])
@pytest.mark.parametrize("before", ["", "order"], ids=["added", "changed"])
def test_a_message_with_the_new_key_stays_behind_the_backlog(project, before, is_dead):
    old = deploy(project, before)
    old.bus.send(old.Step("first", "ann", "reject"))
    if is_dead:
        project.run_until_idle()
    new = deploy(project, "customer")
    new.bus.send(new.Step("second", "ann"))
    assert_first_blocks_second(project)


def test_an_upcaster_may_change_the_keys_value(project):
    old = deploy(project, "customer")
    old.bus.send(old.Step("first", "ann", "reject"))
    new = deploy(project, "customer", version=2)
    new.bus.send(new.Step("second", "eu-ann"))
    assert_first_blocks_second(project)


def test_an_older_sender_may_come_after_the_new_code_has_registered(project):
    deploy(project, "customer")
    project.run_until_idle()
    old = deploy(project, "order")
    old.bus.send_many([old.Step("first", "ann", "reject"), old.Step("second", "ann")])
    deploy(project, "customer")
    assert_first_blocks_second(project)


def test_a_backlog_keeps_its_order_when_the_key_is_removed(project):
    old = deploy(project, "customer")
    old.bus.send_many([old.Step("first", "ann", "reject"), old.Step("second", "ann")])
    deploy(project, "")
    assert_first_blocks_second(project)


def test_a_message_that_only_its_old_key_blocked_is_released(project):
    old = deploy(project, "customer")
    old.bus.send_many([old.Step("first", "ann", "reject"), old.Step("second", "ann")])
    project.run_until_idle()
    deploy(project, "order")
    project.run_until_idle()
    assert notes(project, "handled") == ["second"]


def test_a_restart_with_unchanged_code_decodes_nothing(project):
    app = deploy(project, "customer")
    app.bus.send(app.Step("first", "ann"), delay=3600)
    project.run_until_idle()
    project.run_until_idle()
    assert notes(project, "decoded") == []


@pytest.mark.parametrize(("by", "key"), [("order", ""), ("order", "customer"), ("customer", "customer")])
def test_a_pattern_may_change_what_it_correlates_by(project, by, key):
    old = project.load("tests.subscriptions.apps.recorrelated", BY=by, KEY="")
    old.bus.send(old.Entry("first", "ann"))
    if by == "order":  # Otherwise it has yet to get a correlation key.
        project.run_until_idle()
    new = project.load("tests.subscriptions.apps.recorrelated", BY="customer", KEY=key)
    new.bus.send(new.Entry("second", "ann", 2))
    project.run_until_idle()
    assert [each.state for each in unfinished(project)] == ["dead", "held"]
    assert_first_blocks_second(project)


def test_the_claims_of_killed_workers_do_not_stop_the_new_code(project):
    old = deploy(project, "order")
    old.bus.send(old.Step("first", "ann", "block"))
    service = project.start().ready()
    eventually(lambda: notes(project, "tried"))
    service.kill()
    new = deploy(project, "customer")
    new.bus.send(new.Step("second", "ann"))
    (project.folder / "go").touch()
    project.run_until_idle()
    assert notes(project, "handled") == ["first", "second"]


def test_a_rolling_deploy_is_refused_until_the_subscription_is_paused(project):
    old = deploy(project, "order")
    old_service = project.start().ready()
    old.bus.send_many([old.Step("dead", "ann", "reject"), old.Step("retrying", "bob", "snooze")])
    eventually(lambda: dead_letters(project) and "retrying" in notes(project, "tried"))

    new = deploy(project, "customer")
    registered = project.query("select * from postroad.channel")
    refused = project.postroad("run", "app:bus", check=False)
    assert refused.returncode != 0
    assert "postroad pause shop/work" in refused.stderr
    assert project.query("select * from postroad.channel") == registered

    project.postroad("pause", "shop/work")
    old.bus.send(old.Step("delayed", "ann"), delay=0.1)
    new_service = project.start().ready()
    old.bus.send(old.Step("overlapping", "bob"))
    assert old_service.stop() == 0
    eventually(lambda: new_service.log.count("their new keys") == 2)
    project.postroad("resume", "shop/work")

    new.bus.send_many([new.Step("after ann", "ann"), new.Step("after bob", "bob"), new.Step("free", "cy")])
    assert eventually(lambda: notes(project, "handled")) == ["free"]
    (project.folder / "go").touch()
    eventually(lambda: len(notes(project, "handled")) == 4)
    project.postroad("dead", "retry", "--all")
    eventually(lambda: not unfinished(project))
    handled = notes(project, "handled")
    assert handled[:5] == ["free", "retrying", "overlapping", "after bob", "dead"]
    assert sorted(handled[5:]) == ["after ann", "delayed"]
