"""Describes an open group, gap, process instance or workflow: what it awaits, and until when."""

import hashlib
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from postroad.core.messages.sensitive import masked
from postroad.operations.reports.messages import MessageView
from postroad.operations.reports.pattern_state import describe
from postroad.operations.reports.waits import why_blocked
from postroad.operations.timestamps import to_datetime
from postroad.operations.wording import counted, listed
from postroad.patterns.open_state import (
    GapState,
    GroupState,
    InstanceState,
    PendingTimer,
    WorkflowState,
)
from postroad.patterns.workflows.instance import REPLY, reply_part
from postroad.patterns.workflows.record import Call, last_entry, last_page
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.pattern_state import OpenState

Record: TypeAlias = GroupState | GapState | InstanceState | WorkflowState

LABELS = {  # by pattern
    "aggregator": "group",
    "scatter-gather": "group",
    "resequencer": "gap",
    "process": "instance",
    "workflow": "workflow",
}
_RECORDS: dict[str, type[Record]] = {
    "group": GroupState,
    "gap": GapState,
    "instance": InstanceState,
    "workflow": WorkflowState,
}
_MAX_REQUESTS = 5


class Opening(msgspec.Struct):
    """An aggregator's open group, a resequencer's gap, a process instance or a workflow.

    Attributes:
        subscription: The pattern's subscription.
        label: `group`, `gap`, `instance` or `workflow`.
        key: The key that the pattern correlates by.
        opened_at: When it was opened.
        age_seconds: How long it has been open.
        summary: Its progress, in one line.
        timers: When each timer is due, by name.
        details: Data such as a group's `missing` parts, or an instance's `state`.
        ref: Identifies it to `Operations.stuck`. A later one with the same key has another ref.
        awaits: What it waits for, in one line.
        until: When its first timer is due.
        timer_ids: The id of each timer, by name.
        requests: The type of each of its first requests that have no reply, by id.
    """

    subscription: str
    label: str
    key: str
    opened_at: datetime
    age_seconds: float
    summary: str
    timers: dict[str, str]
    details: dict[str, Any]
    ref: str = ""
    awaits: str = ""
    until: datetime | None = None
    timer_ids: dict[str, str] = {}
    requests: dict[str, str] = {}


def describe_opening(view: MessageView, state: OpenState) -> Opening | None:
    """None if it has ended since it was listed."""
    reader = view.reader
    if (value := reader.pattern_state.value(state)) is None:
        return None
    record, details = read_record(state, value), describe(state.label, value)
    timers, ids = timers_of(record), requests_of(reader, state, record)
    sent = reader.pattern_state.sent_by(state.subscription, ids[:_MAX_REQUESTS]) if ids else []
    requests = {each.id: each.type for each in sent}
    continues_on = view.directory.by_id[state.subscription].declaration.continues_on
    return Opening(
        subscription=view.directory.name(state.subscription),
        label=state.label,
        key=state.key,
        opened_at=to_datetime(state.opened_at),
        age_seconds=view.reader.now() - state.opened_at,
        summary=details.pop("summary"),
        timers=details.pop("timers"),
        # A process may copy a field of any message into its state, so every sensitive name is masked.
        details=masked(details, view.masks.all_names()),
        ref=ref_of(state, record),
        awaits=_awaits(record, continues_on, len(ids), list(dict.fromkeys(requests.values()))),
        until=to_datetime(min(each.due for each in timers.values())) if timers else None,
        timer_ids={name: timer.id for name, timer in timers.items()},
        requests=requests,
    )


def read_record(state: OpenState, value: bytes) -> Record:
    return msgspec.json.decode(value, type=_RECORDS[state.label])


def identity_of(record: Record) -> str:
    """Distinguishes it from earlier and later ones of its key. A row's age cannot, as rows are reused."""
    match record:
        case GroupState():
            return record.timer
        case GapState():
            return f"{record.next} {record.resume_at}"
        case InstanceState():
            return record.id
        case WorkflowState():
            return record.provenance.name


def ref_of(state: OpenState, record: Record) -> str:
    return f"@{hashlib.sha256(identity_of(record).encode()).hexdigest()[:8]}.{state.subscription}/{state.key}"


def timers_of(record: Record) -> dict[str, PendingTimer]:
    """By the names that `describe` gives them."""
    match record:
        case GapState(overdue=True):
            return {}
        case GroupState() | GapState():
            return {"timeout": PendingTimer(record.timer or "", record.deadline)}
        case InstanceState():
            return record.timers
        case WorkflowState():
            return {"wakes": record.suspension.timer} if record.suspension and record.suspension.timer else {}


def requests_of(reader: AdminReader, state: OpenState, record: Record) -> list[str]:
    """The ids of a process's or workflow's requests that have no reply."""
    if isinstance(record, InstanceState):
        return record.requests
    if not (isinstance(record, WorkflowState) and record.suspension and record.suspension.requests):
        return []
    parts, place, name = reader.pattern_state, (state.subscription, state.key), last_page(record)
    page = None if record.tail else parts.named_parts(*place, [name]).get(name)
    call = last_entry(record, page) if record.tail or page else None
    if not isinstance(call, Call):  # The workflow has moved on since its record was read.
        return []
    replies = parts.parts_under(*place, REPLY) if record.suspension.replies else {}
    return [sent.id for index, sent in enumerate(call.messages) if reply_part(index) not in replies]


def _awaits(record: Record, continues_on: list[str], requests: int, types: list[str]) -> str:
    match record:
        case GroupState():
            return _parts(record)
        case GapState():
            why = why_blocked(record, record.missing())
            return f"the next message: {why}" + (", and its timeout has passed" if record.overdue else "")
        case InstanceState():
            accepted = continues_on
        case WorkflowState():
            accepted = record.suspension.receives if record.suspension else []
    replies = "a reply" if requests == 1 else f"{requests:,} replies"
    awaited = accepted + [f"{replies} to {listed(types) or 'its requests'}"] * bool(requests)
    return " or ".join(awaited) or ("its timer" if timers_of(record) else "another message with its key")


def _parts(group: GroupState) -> str:
    if group.expected:
        return f"a reply from {listed(group.expected)}"
    if missing := group.missing():
        return f"part{'s' if missing[1:] else ''} {listed(missing)}"
    return "more parts" if group.size is None else counted(group.size - group.count, "more part")
