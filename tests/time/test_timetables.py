"""When ticks are due, against a model that reads the wall clock minute by minute."""

from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, DeclarationError
from postroad.core.timetable import Timetable

# Santiago changes its clocks at midnight, and Lord Howe by half an hour.
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Sydney", "America/Santiago", "Australia/Lord_Howe"]
START, END = datetime(2027, 1, 1, 12, 1, tzinfo=UTC), datetime(2028, 1, 1, 12, 1, tzinfo=UTC)
STEP = timedelta(minutes=15)


def ticks(timetable, start=START, end=END):
    moment = start.timestamp()
    while (moment := timetable.after(moment)) <= end.timestamp():
        yield moment


@cache
def readings(zone):
    moments = [START.replace(minute=0) + n * STEP for n in range((END - START) // STEP + 1)]
    return [(each.timestamp(), each.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for each in moments]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("cron", "times"),
    [
        ("30 2 * * *", [(2, 30)]),
        ("0 0 * * *", [(0, 0)]),
        ("30 23 * * *", [(23, 30)]),
        ("30 1 * * *", [(1, 30)]),
        ("*/30 1-3 * * *", [(hour, minute) for hour in (1, 2, 3) for minute in (0, 30)]),
    ],
)
def test_a_time_runs_when_the_clock_first_reaches_it(zone, cron, times):
    expected, reached = [], None
    for moment, wall in readings(zone):
        passed = [reached + n * STEP for n in range(1, (wall - reached) // STEP + 1)] if reached else []
        if any((each.hour, each.minute) in times for each in passed):
            expected.append(moment)
        reached = max(wall, reached or wall)
    assert len(expected) >= 365
    assert list(ticks(Timetable.of(cron, None, zone, "latest"))) == expected


@pytest.mark.parametrize("zone", ZONES[:4])
def test_an_hourly_schedule_runs_in_every_real_hour(zone):
    hourly = ticks(Timetable.of("15 * * * *", None, zone, "latest"))
    assert {later - earlier for earlier, later in pairwise(hourly)} == {3600}


@given(
    timetable=st.sampled_from(
        [("30 2 * * *", None), ("*/7 * * * *", None), ("0 9 * * mon", None), (None, 90), (None, 3600.1)]
    ),
    zone=st.sampled_from(ZONES),
    start=st.integers(0, 365 * 86400),
    outage=st.floats(0, 8 * 86400),
)
def test_the_latest_missed_tick_is_the_last_of_all(timetable, zone, start, outage):
    latest = Timetable.of(*timetable, zone, "latest")
    first = latest.after(START.timestamp() + start)
    now = first + outage
    missed = [first, *ticks(latest, datetime.fromtimestamp(first, UTC), datetime.fromtimestamp(now, UTC))]
    assert latest.due(first, now) == ([missed[-1]], latest.after(missed[-1]))
    assert Timetable.of(*timetable, zone, "all").due(first, now)[0] == missed[:100]


@pytest.mark.parametrize(
    ("cron", "options", "remedy"),
    [
        ("61 * * * *", {}, "bad minute"),
        ("* * * *", {}, "wrong number of fields"),
        ("* * * * * *", {}, "wrong number of fields"),
        ("0 0 30 2 *", {}, "is no cron text"),
        ("", {}, "is no cron text"),
        ("0 2 * * *", {"tz": "Berlin"}, "is no time zone"),
        ("0 2 * * *", {"tz": "../etc"}, "is no time zone"),
        ("0 2 * * *", {"every": 5}, "either a cron text"),
        (None, {}, "either a cron text"),
        (60, {}, "either a cron text"),
        (None, {"every": 0}, "at least 0.1"),
        (None, {"every": 5, "missed": "none"}, "missed= takes"),
        (None, {"every": 5, "concurrency": 2}, "has no concurrency="),
    ],
)
def test_a_bad_schedule_fails_when_it_is_declared(cron, options, remedy):
    with pytest.raises(DeclarationError, match=remedy):
        Bus("shop").schedule(cron, **options)(lambda: None)
