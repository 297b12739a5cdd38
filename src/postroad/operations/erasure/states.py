"""Finds the patterns' state that holds a subject's data, and works out what must become of it.

A group loses only the subject's parts, since its other parts are other people's messages. A process or a
workflow has mixed its inputs, so it is ended.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import dropwhile

import msgspec

from postroad.core import limits
from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import INHERITED_HEADERS, Outgoing
from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.waits import PatternWait
from postroad.operations.erasure.faults import fault_to
from postroad.operations.erasure.search import Search
from postroad.operations.erasure.subject import owns_key
from postroad.patterns.aggregator import CLOSED, OPEN, read_group
from postroad.patterns.instances import AWAITED, INSTANCE
from postroad.patterns.open_state import GapState, InstanceState, NumberRange, StoredMessage, WorkflowState
from postroad.patterns.process_manager import aborted_part
from postroad.patterns.provenance import PAGES_KEY, Input, Page, Provenance
from postroad.patterns.resequencer import GAP, TURN, insert_number
from postroad.patterns.scatter_gather import ANSWERED, QUESTION
from postroad.patterns.stateful import TIMER, Timer, to_pattern
from postroad.stores.admin.access import AdminReader, AdminTransaction
from postroad.stores.admin.erasure import StatePart

_SCAN_SIZE = 1000

_read_input = msgspec.json.Decoder(Input).decode
_read_page = msgspec.json.Decoder(Page).decode


@dataclass
class Change:
    """What an erasure does to the state of one key."""

    deleted: dict[str, bytes] = field(default_factory=dict)
    updated: dict[str, bytes] = field(default_factory=dict)
    markers: dict[str, bytes] = field(default_factory=dict)  # new parts, which expire
    ended: Provenance | None = None
    inputs: list[int] = field(default_factory=list)  # whose effects and errors may hold the subject's data
    outgoing: list[Outgoing] = field(default_factory=list)


def affected_states(search: Search) -> Iterator[tuple[StatePart, Change]]:
    for subscription in _subscriptions(search):
        rows = [StatePart(subscription, "", "", None)]
        while rows:
            with search.access.reader() as reader:
                rows = reader.erasure.states(rows[-1], (OPEN, INSTANCE, GAP), _SCAN_SIZE)
            for row in rows:
                if row.value:
                    with search.access.reader() as reader:
                        change = Planner(reader, search, row).plan()
                    if change:
                        yield row, change


def inputs_of_ended(search: Search) -> Iterator[tuple[int, list[int]]]:
    """By subscription, the inputs that groups and instances took once they had the subject's data."""
    for subscription in _subscriptions(search):
        part, affected = "", None
        while True:
            with search.access.reader() as reader:
                if not (rows := reader.erasure.parts(subscription, PAGES_KEY, part)):
                    break
            numbers = []
            for part, value in rows:
                name, page = part.partition(" ")[0], _read_page(value)
                is_whole = name == affected or owns_key(search.subject, page.key)
                if inputs := page.inputs if is_whole else _from_first(search, page.inputs):
                    affected = name
                    numbers += [each.number for each in inputs]
            if numbers:
                yield subscription, numbers


def _subscriptions(search: Search) -> list[int]:
    return [
        each.id
        for each in search.directory
        if each.declaration.pattern in _PLANS and each.id not in search.spared
    ]


def _from_first(search: Search, inputs: list[Input]) -> list[Input]:
    return list(dropwhile(lambda each: not search.includes(each), inputs))


class Planner:
    """Works out the change for the row that stands for one group, gap or instance."""

    def __init__(self, reader: AdminReader, search: Search, row: StatePart) -> None:
        self._reader, self._search = reader, search
        self._subscription = search.directory.by_id[row.subscription]
        self._key, self._value = row.key, row.value or b""
        self._is_owned = owns_key(search.subject, row.key)

    def plan(self) -> Change | None:
        change = _PLANS[self._subscription.declaration.pattern](self)
        # A message that is failing may have quoted the state in its error. A gap has nothing to quote.
        if change and any(change.deleted.values()):
            change.inputs += self._reader.erasure.blocking(self._subscription.id, self._key)
        return change

    def _parts(self) -> dict[str, bytes]:
        return dict(self._reader.erasure.all_parts(self._subscription.id, self._key))

    def group(self) -> Change | None:
        group, parts = read_group(self._value), self._parts()
        stored = {
            name: StoredMessage.unpack(value)
            for name, value in parts.items()
            if name not in (OPEN, CLOSED, CANCEL_NOTICE, AWAITED)
        }
        erased = [
            name for name, each in stored.items() if self._is_owned or self._search.includes(each.as_input())
        ]
        has_lost_timer = group.timer in self._search.timers
        if not erased and not has_lost_timer:
            return None
        # An interrupted erasure may have ended the timer, and the log may have pruned it since.
        has_lost_timer |= not self._reader.messages.with_id(group.timer, 1)
        if (question := stored.get(QUESTION)) and (QUESTION in erased or has_lost_timer):
            fault = fault_to(question.headers, question.as_input(), question.type, None)
            return Change(parts, markers={CLOSED: ANSWERED}, outgoing=fault)
        if len(erased) == len(stored):
            return Change(parts)
        change = Change({name: parts[name] for name in erased})
        for name in erased:
            group.remove(stored.pop(name))
        if has_lost_timer:
            survivor = min(stored.values(), key=lambda each: each.number)
            change.outgoing = [self._timer(group.deadline, survivor.as_input(), survivor.headers)]
            group.timer = change.outgoing[0].id
        change.updated[OPEN] = msgspec.json.encode(group)
        return change

    def gap(self) -> Change | None:
        """Its early messages are parked and not copied, so it needs only to forget those that have gone."""
        gap = msgspec.json.decode(self._value, type=GapState)
        if gap.timer not in self._search.timers:
            return None
        since = {number: run.since for run in gap.runs for number in range(run.first, run.last + 1)}
        waits = {number: PatternWait(self._subscription.id, f"{TURN}{number}", self._key) for number in since}
        parked = self._reader.erasure.parked(waits.values())
        staying = {
            number: message
            for number, wait in waits.items()
            if (message := parked.get(wait.encode())) and message not in self._search.selected
        }
        change = Change({f"#{number}": b"" for number in since if number not in staying})
        if not (survivor := self._reader.messages.get(min(staying.values(), default=0))):
            change.deleted[GAP] = b""
            return change
        runs: list[NumberRange] = []
        for number in staying:
            insert_number(runs, number, since[number])
        input = Input(survivor.number, survivor.id, survivor.channel, survivor.key, survivor.tenant)
        change.outgoing = [timer := self._timer(gap.deadline, input, survivor.headers)]
        change.updated[GAP] = msgspec.json.encode(GapState(gap.next, runs, gap.deadline, timer.id))
        return change

    def process(self) -> Change | None:
        instance = msgspec.json.decode(self._value, type=InstanceState)
        if change := self._end(instance.provenance, [each.id for each in instance.timers.values()]):
            change.markers[aborted_part(instance.id)] = b"1"  # The replies to its requests are dropped.
        return change

    def workflow(self) -> Change | None:
        state = msgspec.json.decode(self._value, type=WorkflowState)
        timer = state.suspension and state.suspension.timer
        change = self._end(state.provenance, [timer.id] if timer else [])
        if change and state.failed_at is None:
            first = self._reader.messages.get(int(state.provenance.name or 0))
            id, type = (first.id, first.type) if first else (state.correlation_id, self._subscription.name)
            request = Input(first.number if first else 0, id, type, None, state.tenant)
            change.outgoing = fault_to(state.headers, request, type, state.correlation_id)
        return change

    def _end(self, provenance: Provenance, timers: list[str]) -> Change | None:
        id, search, erasure = self._subscription.id, self._search, self._reader.erasure
        inputs, owners = provenance.latest, []
        if names := list(map(provenance.page_part, range(provenance.pages))):
            pages = map(_read_page, erasure.named_parts(id, PAGES_KEY, names))
            inputs = [*(each for page in pages for each in page.inputs), *inputs]
            owners = [_read_input(value) for _, value in erasure.all_parts(id, provenance.owners_key)]
        later = _from_first(search, inputs)
        has_trace = any(map(search.includes, owners)) or search.timers.intersection(timers)
        if not (self._is_owned or later or has_trace):
            return None
        # Where no input shows when it got the subject's data, all that it has sent may hold some.
        affected = inputs if self._is_owned or not later else later
        return Change(self._parts(), ended=provenance, inputs=[each.number for each in affected])

    def _timer(self, due: float, cause: Input, headers: Headers) -> Outgoing:
        """The old timer was an effect of an erased message, and had inherited that one's headers."""
        subscription = self._subscription
        timer = to_pattern(subscription.bus, subscription.name, self._key, TIMER, Timer(self._key, "timeout"))
        names = (*INHERITED_HEADERS, *subscription.declaration.propagate)
        timer.headers = limits.encode_headers({name: headers[name] for name in names if name in headers})
        timer.at, timer.tenant = due, cause.tenant
        for each in self._reader.messages.summaries([cause.number]):
            timer.cause, timer.causation_id = each.number, each.id
            timer.correlation_id = each.correlation_id or each.id
        timer.sender = subscription.id
        return timer


_PLANS: dict[str, Callable[[Planner], Change | None]] = {
    "aggregator": Planner.group,
    "scatter-gather": Planner.group,
    "resequencer": Planner.gap,
    "process": Planner.process,
    "workflow": Planner.workflow,
}


def apply(tx: AdminTransaction, row: StatePart, change: Change) -> None:
    subscription, key = row.subscription, row.key
    tx.pattern_state.delete_parts(subscription, key, list(change.deleted))
    for part, value in change.updated.items():
        tx.pattern_state.update_part(subscription, key, part, value)
    for part, value in change.markers.items():
        tx.pattern_state.set_expiring(subscription, key, part, value)
    if change.ended:
        end_provenance(tx, subscription, key, change.ended)
    if CANCEL_NOTICE in change.deleted:  # Messages may be parked behind a cancellation that is now void.
        tx.pattern_state.wake(PatternWait(subscription, CANCEL_NOTICE, key))
    tx.erasure.delete_errors_in(subscription, change.inputs)
    tx.send(change.outgoing)


def end_provenance(tx: AdminTransaction, subscription: int, key: str, provenance: Provenance) -> None:
    """Store an ended instance's last inputs, so that an erasure still finds what was made from them."""
    if provenance.latest:
        tx.pattern_state.delete(subscription, provenance.owners_key)
        tx.pattern_state.set_expiring(subscription, PAGES_KEY, *provenance.last_page(key))
