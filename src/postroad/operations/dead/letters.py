"""Reads dead letters: as a list, grouped by cause, and one by one."""

from collections.abc import Iterator
from datetime import datetime
from itertools import islice, starmap

import msgspec

from postroad.operations.access import Access, NotFound, Refused, moment
from postroad.operations.controls import actions
from postroad.operations.controls.actions import Action
from postroad.operations.dead import selection
from postroad.operations.dead.selection import STEP, Row, Scan, Selection, cause_of
from postroad.operations.reports.counting import STUCK_LIMIT, UNFINISHED_LIMIT, Budget
from postroad.operations.reports.history import Failure, failures
from postroad.operations.reports.masking import Body
from postroad.operations.reports.messages import Content, Log, Message
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

_FOLLOWERS_SHOWN = 20
_MAX_GROUPS = 200
_ALL = Selection()


class DeadLetter(msgspec.Struct):
    id: str
    subscription: str
    reason: str
    error: str
    attempts: int
    ref: str  # names this one letter, where an id may be shared
    bus: str
    channel: str
    key: str | None
    died_at: datetime
    holds: bool  # whether later messages of its key stay behind it
    group: str


class Page(msgspec.Struct):
    letters: list[DeadLetter]
    next: str | None  # the `after` for more. A narrow filter may give a short page that has one


class Group(msgspec.Struct):
    id: str
    subscription: str
    bus: str
    reason: str
    cause: str
    count: int
    held: int  # the messages behind its letters
    first_at: datetime
    last_at: datetime
    example: DeadLetter
    at_least: list[str]  # which of `count` and `held` stopped at their limit


class Detail(DeadLetter):
    message: Message
    content: Content
    failures: list[Failure]  # every attempt, also before a retry or an edit
    held: int
    held_is_at_least: bool
    followers: list[Message]  # the first of those held
    actions: list[Action]
    original: Body | None  # as it was before its first edit


class DeadLetters:
    def __init__(self, access: Access) -> None:
        self._access = access

    def each(self, selection: Selection = _ALL) -> Iterator[DeadLetter]:
        """All that match, oldest first."""
        for step in Scan(self._access, selection).steps():
            yield from self._described(step)

    def page(self, selection: Selection = _ALL, after: str | None = None, limit: int = 50) -> Page:
        """Newest first."""
        if selection.ids:
            return Page(list(self.each(selection))[::-1], None)
        scan, rows = Scan(self._access, selection), list[Row]()
        candidates = scan.candidates(True, _cursor(after), limit + 1)
        looked_at, size = 0, limit + 1
        while len(rows) <= limit and (step := list(islice(candidates, size))):
            rows += scan.matching(step)
            looked_at, size = looked_at + size, STEP
            if looked_at >= STUCK_LIMIT and len(rows) <= limit:
                return Page(self._described(rows), _after(step[-1]))
        return Page(self._described(rows[:limit]), _after(rows[limit - 1]) if len(rows) > limit else None)

    def _described(self, rows: list[Row]) -> list[DeadLetter]:
        with self._access.reading() as sql:
            return _letters(Log(sql), rows)

    def groups(self, subscription: str | None = None, depth: int = 1) -> list[Group]:
        """The largest groups first. In a flood they are made from the newest letters of each reason."""
        with self._access.reading() as sql:
            log, budget = Log(sql), Budget(STUCK_LIMIT * depth)
            found: list[tuple[list[Row], bool]] = []
            for id, reason in selection.lines(sql, log.directory.ids(subscription)):
                rows = sql(selection.QUERIES.newest, id=id, reason=reason, position=2**62, limit=budget.limit)
                is_cut = budget.spend(len(rows))
                by_cause: dict[str, list[Row]] = {}
                for row in starmap(Row, rows):
                    by_cause.setdefault(cause_of(row.error), []).append(row)
                found += ((members, is_cut) for members in by_cause.values())
            found.sort(key=lambda group: -len(group[0]))
            return _groups(log, found[: _MAX_GROUPS * depth], Budget(STUCK_LIMIT * depth))

    def show(self, id: str, subscription: str | None = None) -> Detail:
        """By a message's id, or by a ref."""
        row = Scan(self._access, Selection(ids=(id,), subscription=subscription)).one()
        with self._access.reading() as sql:
            log = Log(sql)
            versions, done = _versions(log, row)
            held, is_cut, followers = 0, False, []
            if row.holds:
                asked = {"id": row.subscription, "key": row.key}
                held, is_cut = Budget(UNFINISHED_LIMIT).count(sql, QUERIES.held, **asked)
                followers = [seq for (seq,) in sql(f"{QUERIES.held} limit {_FOLLOWERS_SHOWN}", **asked)]
            return Detail(
                **msgspec.structs.asdict(_letter(log, row, versions[-1])),
                message=versions[-1],
                content=log.content(versions[-1]),
                failures=failures(log, versions, row.subscription),
                held=held,
                held_is_at_least=is_cut,
                followers=log.messages(followers),
                actions=done,
                original=log.content(versions[0]).body if len(versions) > 1 else None,
            )


def _after(row: Row) -> str:
    return f"{row.position}.{row.subscription}"


def _cursor(after: str | None) -> tuple[int, int] | None:
    if after is None:
        return None
    position, _, subscription = after.partition(".")
    if not (position.isdecimal() and subscription.isdecimal() and len(position) < 19 and len(after) < 30):
        raise Refused("`after` takes the `next` of the page before")
    return int(position), int(subscription)


def _letter(log: Log, row: Row, message: Message) -> DeadLetter:
    return DeadLetter(
        message.id,
        log.directory.name(row.subscription),
        row.reason,
        log.error(row.error, message),
        row.attempts,
        row.ref,
        log.directory.bus(row.subscription),
        message.channel,
        row.key or message.key,
        moment(row.died_at),
        bool(row.holds),
        row.group,
    )


def _letters(log: Log, rows: list[Row]) -> list[DeadLetter]:
    messages = {message.number: message for message in log.messages(row.message for row in rows)}
    return [_letter(log, row, messages[row.message]) for row in rows if row.message in messages]


def _groups(log: Log, found: list[tuple[list[Row], bool]], budget: Budget) -> list[Group]:
    examples = {letter.ref: letter for letter in _letters(log, [members[0] for members, _ in found])}
    held: dict[int, tuple[dict[str, int], bool]] = {}
    for id in sorted({members[0].subscription for members, _ in found}):
        by_key: dict[str, int] = dict(map(tuple, log.sql(QUERIES.held_by_key, id=id, limit=budget.limit)))
        held[id] = by_key, budget.spend(sum(by_key.values()))
    groups = []
    for members, is_cut in found:
        if example := examples.get(members[0].ref):
            by_key, is_held_cut = held[members[0].subscription]
            groups.append(
                Group(
                    example.group,
                    example.subscription,
                    example.bus,
                    example.reason,
                    cause_of(example.error),
                    len(members),
                    sum(by_key.get(key or "", 0) for key in {row.key for row in members if row.holds}),
                    moment(min(row.died_at for row in members)),
                    moment(max(row.died_at for row in members)),
                    example,
                    ["count", "held"] if is_cut else ["held"] if is_held_cut else [],
                )
            )
    return groups


def _versions(log: Log, row: Row) -> tuple[list[Message], list[Action]]:
    """The letter's message after all that it is an edit of, and what operators did to them."""
    numbers, done = [row.message], list[Action]()
    name = log.directory.name(row.subscription)
    for number in numbers:
        own = [
            each
            for each in actions.on_messages(log.sql, log.directory, [number])
            if each.subscription == name
        ]
        numbers += [action.original for action in own if action.original]
        done = own + done
    if not (versions := log.messages(numbers)):
        raise NotFound(f"{row.ref} is no longer a dead letter")
    return versions, done
