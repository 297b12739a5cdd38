import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad import Bus, DeclarationError, Group, Reject, Retry, event
from postroad.operations import Operations, Selection
from postroad.patterns import aggregator
from postroad.testing import Harness
from tests.support.database import connection_type, execute, query
from tests.support.openings import openings
from tests.support.outage import workers_down_for


@event("gathering.line", key="order")
@dataclass
class Line:
    order: str | None
    number: int
    of: int | None = 3
    text: str = ""


@event("gathering.share", key="order", sensitive="iban")
@dataclass
class Share:
    order: str
    iban: str


def gather(bus, **rules):
    groups = []

    @bus.aggregator(**{"by": "order", "timeout": 100} | rules)
    def confirm(group: Group[Line]) -> None:
        groups.append(group)

    return groups


def numbers(group):
    return [line.number for line in group]


SIZED = {"size": lambda line: line.of, "unique": "number"}
EITHER_KEY = pytest.mark.parametrize(
    "by", ["order", lambda line: f"x{line.order}"], ids=["declared", "sorted"]
)


@EITHER_KEY
def test_a_complete_group_runs_once_in_order_and_leaves_one_row(bus, start, by):
    groups = gather(bus, by=by, **SIZED)
    test = start()
    bus.send_many([Line("a", 3), Line("b", 1, of=1), Line("a", 1), Line("a", 3), Line("a", 2)])
    test.drain()

    assert [(numbers(group), group.complete, group.missing) for group in groups] == [
        ([1], True, []),
        ([1, 2, 3], True, []),
    ]
    assert test.waiting == test.dead == []
    assert (
        query(test.url, "select part from postroad.state where expires_at is not null") == [("closed",)] * 2
    )
    assert query(test.url, "select count(*) from postroad.state") == [(2,)]


@EITHER_KEY
def test_the_timeout_counts_from_acceptance_survives_a_restart_and_fires_once(bus, start, by):
    groups = gather(bus, by=by, **SIZED)
    test = start()
    bus.send_many([Line("a", 1), Line("a", 3)])
    workers_down_for(test, 60)
    test.drain()
    [shown] = openings(test.url)
    assert (shown["label"], shown["summary"], shown["missing"]) == ("group", "has 2 of 3, lacks 2", [2])

    test.advance(39)
    assert groups == []
    test.advance(2)
    assert [(numbers(group), group.complete, group.size, group.missing) for group in groups] == [
        ([1, 3], False, 3, [2])
    ]

    test = start()
    bus.send(Line("a", 2))
    test.advance(1000)
    assert len(groups) == 1
    assert [(each.reason, each.message) for each in test.dead] == [("late", Line("a", 2))]
    assert openings(test.url) == []


@EITHER_KEY
@pytest.mark.parametrize("has_begun", [False, True])
def test_parts_accepted_in_time_count_however_long_workers_were_down(bus, start, by, has_begun):
    groups = gather(bus, by=by, **SIZED)
    test = start()
    bus.send_many([Line("a", 1), Line("b", 1)])
    if has_begun:
        test.drain()
    bus.send_many([Line("a", 2), Line("a", 3), Line("b", 2)])
    workers_down_for(test, 500)
    bus.send(Line("b", 3))
    test.drain()

    assert [(numbers(group), group.complete) for group in groups] == [([1, 2, 3], True), ([1, 2], False)]
    assert [(each.reason, each.message) for each in test.dead] == [("late", Line("b", 3))]


def test_a_delayed_first_part_starts_the_timeout_when_it_arrives(bus, start):
    groups = gather(bus, **SIZED)
    test = start()
    bus.send(Line("a", 1), delay=500)
    test.advance(599)
    assert groups == []
    test.advance(2)
    assert len(groups) == 1


def test_bad_parts_are_visible_and_leave_the_group_open(bus, start):
    groups = gather(bus, size="of", number="number", on_dead="skip")
    test = start()
    bad = {
        "another body": Line("a", 1, text="other"),
        "others said 3": Line("a", 2, of=4),
        "past its size": Line("a", 4),
        "must be from 1": Line("a", 0),
        "100,000": Line("a", 2, of=10**9),
        "correlation key": Line(None, 2),
    }
    bus.send_many([Line("a", 1), *bad.values(), Line("a", 2, of=None), Line("a", 3)])
    test.drain()

    assert [numbers(group) for group in groups] == [[1, 2, 3]]
    assert [each.reason for each in test.dead] == ["conflict"] * 3 + ["invalid"] * 3
    assert all(text in each.error for text, each in zip(bad, test.dead, strict=True))


def test_a_group_has_a_limit_in_bytes(bus, start, monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_GROUP_BYTES", 300)
    gather(bus, **SIZED)
    test = start()
    bus.send_many(Line("a", n, text="x" * 200) for n in (1, 2))
    test.drain()

    assert [(each.reason, each.message.number) for each in test.dead] == [("invalid", 2)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"last": lambda line: line.number == 3}, [1, 3]),
        ({"last": lambda line: line.number == 3, "number": "number"}, [1, 2, 3]),
        ({"until": lambda group: sum(numbers(group)) > 3}, [1, 3]),
        ({"size": 2, "unique": lambda line: str(-line.number)}, [1, 3]),
    ],
)
def test_other_rules_of_completion(bus, start, rules, expected):
    groups = gather(bus, **rules)
    test = start()
    bus.send_many(Line("a", n) for n in (1, 3, 2))
    test.drain()

    assert [(numbers(group), group.complete) for group in groups] == [(expected, True)]


def test_a_failing_function_keeps_the_group_and_commits_once(bus, start, store_url):
    Db, runs = connection_type(store_url), []

    @bus.aggregator(by="order", size=2, timeout=100, retry=Retry(delay=200, max_delay=200))
    def confirm(group: Group[Line], db: Db) -> None:
        execute(db, "insert into confirmed values (?)", len(group))
        runs.append(group.complete)
        if len(runs) == 1:
            raise OSError

    test = start(raise_errors=False)
    test.execute("create table confirmed (lines integer)")
    bus.send_many([Line("a", 1), Line("a", 2)])
    test.advance(1000)

    assert runs == [True, True]
    assert test.execute("select lines from confirmed") == [(2,)]


def test_stored_parts_are_decoded_by_the_current_code(bus, start):
    @event("gathering.crate", key="order")
    @dataclass
    class Old:
        order: str

    @bus.aggregator(by="order", size=2, timeout=100)
    def load(group: Group[Old]) -> None: ...

    test = start()
    bus.send(Old("a"))
    test.drain()

    @event("gathering.crate", key="order")
    @dataclass
    class New:
        order: str
        fragile: bool = False

    deployed, seen = Bus("shop"), []

    @deployed.aggregator(by="order", size=2, timeout=100, was="load")
    def load_lorry(group: Group[New]) -> None:
        seen.extend(group)

    test = start(deployed)
    deployed.send(New("a", True))
    test.drain()
    assert seen == [New("a"), New("a", True)]
    assert test.waiting == []


@st.composite
def arrivals(draw):
    sizes = draw(st.lists(st.integers(1, 5), min_size=1, max_size=3))
    lines = [Line(f"o{order}", n, size) for order, size in enumerate(sizes) for n in range(1, size + 1)]
    return lines, draw(st.permutations(lines + draw(st.lists(st.sampled_from(lines), max_size=5))))


@settings(max_examples=25)
@given(
    arrivals(), st.sampled_from([SIZED, {"number": "number", "last": lambda line: line.number == line.of}])
)
def test_any_arrival_order_with_duplicates_gives_the_same_aggregate(case, rules):
    lines, arrived = case
    bus = Bus("shop")
    groups = gather(bus, **rules)
    with Harness(bus) as test:
        bus.send_many(arrived)
        test.advance(1000)
        assert {each.reason for each in test.dead} <= {"late"}

    assert [line for group in sorted(groups, key=lambda group: group.key) for line in group] == lines
    assert all(group.complete for group in groups)


def test_wrong_declarations_name_the_remedy(bus):
    def plain(line: Line, db: sqlite3.Connection) -> None: ...

    for declare, remedy in [
        (lambda: gather(bus), "say when a group is complete"),
        (lambda: gather(bus, by="ordre", size=2), "no field 'ordre'"),
        (lambda: gather(bus, by=None, size=2), "by="),
        (lambda: gather(bus, size=0), "from 1 to 100,000"),
        (lambda: gather(bus, size=2, timeout=None), "seconds or a timedelta"),
        (lambda: gather(bus, size=2, timeout=0), "more than zero"),
        (lambda: bus.aggregator(by="order", size=2, timeout=1)(plain), r"Group\[YourMessage\]"),
    ]:
        with pytest.raises(DeclarationError, match=remedy):
            declare()


def test_a_part_that_came_in_time_is_not_late_for_being_edited_afterwards(bus, start):
    groups = []

    @bus.aggregator(by="order", size=2, timeout=100)
    def confirm(group: Group[Line]) -> None:
        if any(line.text for line in group):
            raise Reject("no remarks")
        groups.append((numbers(group), group.complete))

    test = start()
    bus.send(Line("a", 1))
    bus.send(Line("a", 2, text="soon"), id="second")
    test.advance(1000)
    with closing(Operations(test.url, "ada")) as ops:
        ops.mending.edit("second", b'{"order": "a", "number": 2}')
        with ops.store.database.writing() as sql:  # an operator's connection is not on the harness's clock
            sql(
                "update postroad.message set accepted_at = :now where scope like ' edit%'",
                now=test.now.timestamp(),
            )
        ops.mending.retry(Selection())
    test.drain()

    assert (groups, test.dead) == ([([1, 2], True)], [])


@pytest.mark.parametrize("size", [2, 3], ids=["complete", "timed out"])
def test_an_error_shows_no_sensitive_value_of_any_part(bus, start, caplog, size):
    @bus.aggregator(by="order", size=size, timeout=100, retry=Retry(attempts=1))
    def charge(group: Group[Share]) -> None:
        raise ValueError("declined: " + " and ".join(share.iban for share in group))

    test = start(raise_errors=False)
    bus.send_many([Share("a", "DE-first"), Share("a", "DE-second")])
    test.advance(200)

    assert [dead.error.endswith(" in charge (text hidden)") for dead in test.dead] == [True]
    table = "postroad_failure" if test.url.startswith("sqlite") else "postroad.failure"
    assert "DE-" not in caplog.text + str(test.execute(f"select error from {table}"))
