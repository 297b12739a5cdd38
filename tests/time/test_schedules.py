import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import pytest

from postroad import Bus, InvalidMessage, Reject, Retry, Snooze, Tick, Workflow, event
from postroad.console import Console, serving
from postroad.operations import Operations, Refused, Selection
from postroad.testing import Harness, chaos
from tests.console.helpers import TOKEN, Page
from tests.time.messages import Order, Paid

MONDAY = datetime(2027, 3, 1, tzinfo=UTC)


@event("time.polled")
@dataclass
class Polled:
    number: int


def recording(*cron, name="job", **options):
    bus, seen = Bus("shop"), []

    @bus.schedule(*cron, name=name, **options)
    def job(tick: Tick):
        seen.append(tick.at)

    return bus, seen


def hours(seen):
    return [(each - MONDAY) / timedelta(hours=1) for each in seen]


@pytest.mark.parametrize(
    ("zone", "change", "time"),
    [
        ("Europe/Berlin", date(2027, 3, 28), "03:00"),
        ("Europe/Berlin", date(2027, 10, 31), "02:30"),
        ("Australia/Sydney", date(2027, 4, 4), "02:30"),
        ("Australia/Sydney", date(2027, 10, 3), "03:00"),
    ],
)
def test_each_night_has_one_tick_while_the_clocks_change(start, zone, change, time):
    bus, seen = recording("30 2 * * *", tz=zone)
    first = change - timedelta(3)
    start(bus, now=datetime(first.year, first.month, first.day, tzinfo=ZoneInfo(zone))).advance(days=7)
    assert [each.date() for each in seen] == [first + timedelta(n) for n in range(7)]
    assert [f"{each:%H:%M}" for each in seen] == ["02:30"] * 3 + [time] + ["02:30"] * 3
    assert seen[0].utcoffset() != seen[-1].utcoffset()


@pytest.mark.parametrize(
    ("missed", "expected"), [("latest", [1, 5, 6]), ("all", [1, 2, 3, 4, 5, 6]), ("skip", [1, 6])]
)
def test_after_an_outage(start, missed, expected):
    bus, seen = recording("@hourly", missed=missed)
    start(bus, now=MONDAY).advance(hours=1)
    start(bus, now=MONDAY + timedelta(hours=5.5)).advance(hours=1)
    assert hours(seen) == expected


def test_hundreds_of_missed_ticks_all_run_in_order(start):
    bus, seen = recording(every=3600, missed="all")
    start(bus, now=MONDAY).drain()
    start(bus, now=MONDAY + timedelta(hours=250)).drain()
    assert hours(seen) == list(range(1, 251))


def test_a_dead_tick_neither_ends_nor_holds_the_series(bus, start):
    spans, broken = [], {2}

    @bus.schedule(every=timedelta(hours=1))
    def job(tick: Tick):
        tick.save((tick.cursor or 0) + 1)
        if hours([tick.at])[0] in broken:
            raise Reject("no")
        spans.append((*hours([tick.previous or MONDAY, tick.at]), tick.cursor))

    test = start(now=MONDAY)
    test.advance(hours=3)
    assert [each.reason for each in test.dead] == ["failed"]
    broken.clear()
    Operations(bus.store).mending.retry(Selection())
    test.advance(hours=1)
    assert spans == [(0, 1, 1), (1, 3, 2), (2, 2, 3), (3, 4, 4)]


def test_ticks_do_not_pile_up_behind_a_slow_one(bus, start):
    seen = []

    @bus.schedule(every=3600)
    def job(tick: Tick):
        seen.append(tick.at)
        if len(seen) == 1:
            raise Snooze(3.5 * 3600)

    start(now=MONDAY).advance(hours=5)
    assert hours(seen) == [1, 1, 4, 5]


def test_a_deploy_changes_removes_and_restores_a_schedule(start):
    start(recording("0 2 * * *")[0], now=MONDAY).advance(hours=10)
    bus, seen = recording("0 3,12 * * *")
    start(bus, now=MONDAY + timedelta(hours=10)).advance(hours=20)
    assert hours(seen) == [12, 27]

    test = start(without := Bus("shop"), now=MONDAY + timedelta(hours=30))
    test.advance(days=2)
    status = Operations(without.store).status()
    assert (test.waiting, status.subscriptions, status.problems) == ([], [], [])

    start(bus, now=MONDAY + timedelta(hours=80)).advance(hours=5)
    assert hours(seen) == [12, 27, 84]


def test_a_renamed_schedule_keeps_its_cursor(start):
    cursors = []
    for hour, options in enumerate([{"name": "old"}, {"name": "new", "was": "old"}]):
        bus = Bus("shop")

        @bus.schedule(every=3600, **options)
        def job(tick: Tick):
            cursors.append(tick.cursor)
            tick.save("page 2")

        start(bus, now=MONDAY + timedelta(hours=hour)).advance(hours=1)
    assert cursors == [None, "page 2"]


def test_a_cursor_comes_back_with_its_classes(bus, start):
    cursor = {
        "after": (MONDAY, 2**70),
        3: [Decimal("1.10"), UUID(int=4), date(2027, 1, 2), b"\0", None, True, 1.0],
    }
    seen = []

    @bus.schedule(every=60)
    async def job(tick: Tick):
        seen.append(tick.cursor)
        tick.save(cursor)

    start(now=MONDAY).advance(120)
    assert seen == [None, cursor]
    assert [type(each) for each in seen[1][3]] == [type(each) for each in cursor[3]]


@pytest.mark.parametrize(
    ("cursor", "remedy"),
    [({1}, "cannot hold a set"), ("x" * 70_000, "limit is 64 KiB")],
    ids=["class", "size"],
)
def test_a_bad_cursor_is_refused(cursor, remedy):
    with pytest.raises(InvalidMessage, match=remedy):
        Tick(MONDAY).save(cursor)


def test_an_operator_sees_pauses_and_triggers_a_schedule(start):
    bus, seen = recording("0 * * * *", tz="Asia/Tokyo")
    test, api = start(bus, now=MONDAY), Operations(bus.store)
    test.advance(hours=1.5)
    [status] = api.status().subscriptions
    assert status.schedule.timetable == "0 * * * * in Asia/Tokyo"
    assert hours([status.schedule.last_at, status.schedule.next_at]) == [1, 2]

    api.control.trigger("job")
    with pytest.raises(Refused, match="not finished"):
        api.control.trigger("job")
    test.drain()
    api.control.pause("job")
    test.advance(hours=3)
    with pytest.raises(Refused, match="resume it first"):
        api.control.trigger("job")
    others = api.status().alarms(300, 0)
    assert not any("job" in each for each in others)
    api.control.resume("job")
    assert api.status().alarms(300, 0) == ["job was due 9,000 s ago, and no worker has run it", *others]
    test.drain()
    assert hours(seen) == [1, 1.5, 4]


def test_polling_a_table_is_exact_under_chaos(bus):
    @bus.schedule(every=10, retry=Retry(attempts=1))
    def poll(tick: Tick, db: sqlite3.Connection):
        for (number,) in db.execute(
            "select n from source where n > ? order by n limit 2", [tick.cursor or 0]
        ):
            tick.save(number)
            yield Polled(number)

    def flow(test: Harness):
        test.execute("create table source (n); insert into source values (1), (2), (3), (4), (5)")
        test.advance(60)
        assert [each.number for each in test.sent(Polled)] == [1, 2, 3, 4, 5]

    chaos(flow, bus, runs=10)


def test_the_console_shows_schedules_workflows_and_outcomes(start):
    bus, seen = recording("0 2 * * *", tz="Asia/Tokyo")

    @bus.workflow(by="order")
    async def waits(order: Order, flow: Workflow):
        await flow.receive(Paid)

    test = start(bus)
    bus.send(Order("a"))
    bus.cancel(bus.send(Order("b"), id="b"))
    test.drain()
    with closing(Console(bus, token=TOKEN)) as console, serving(console) as url:
        settings = {
            "headers": {"authorization": f"Bearer {TOKEN}"},
            "trust_env": False,
            "follow_redirects": True,
        }
        with httpx.Client(base_url=url.partition("/?")[0], timeout=60, **settings) as web:
            assert "job 0 2 * * * in Asia/Tokyo never in " in Page(web.get("/")).text
            [run_now] = Page(web.get("/subscription?name=job")).values("action", "/subscription/trigger")
            assert re.search(r"Last run: [\w ]+ ready", Page(web.post(run_now)).text)
            assert re.search(r"waits at test_schedules.py:\d+: receive Paid", Page(web.get("/waiting")).text)
            found = Page(web.get("/search?q=b")).text
            assert "cancelled in waits" in found and "finished" not in found
            assert "time.order cancelled in waits" in Page(web.get("/trace?id=b")).text
    test.drain()
    assert len(seen) == 1
