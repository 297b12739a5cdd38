"""Summarises the record of an open group, gap, process instance or workflow for operators."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from postroad.operations.wording import listed
from postroad.patterns.open_state import MAX_SHOWN, GapState, GroupState, InstanceState, WorkflowState


def describe(label: str, value: bytes) -> dict[str, Any]:
    """Describe a labelled row as JSON data, with one line under "summary" and due times under "timers"."""
    if label == "group":
        return _group(msgspec.json.decode(value, type=GroupState))
    if label == "gap":
        return _gap(msgspec.json.decode(value, type=GapState))
    if label == "instance":
        return _instance(msgspec.json.decode(value, type=InstanceState))
    if label == "workflow":
        return _workflow(msgspec.json.decode(value, type=WorkflowState))
    return {"summary": label, "timers": {}}


def _group(group: GroupState) -> dict[str, Any]:
    missing = (group.expected or group.missing())[:MAX_SHOWN]
    of = "" if group.size is None else f" of {group.size:,}"
    return {
        "summary": f"has {group.count:,}{of}" + (f", lacks {listed(missing)}" if missing else ""),
        "key": group.key,
        "received": group.count,
        "size": group.size,
        "missing": missing,
        "timers": {"timeout": _time(group.deadline)},
    }


def _gap(gap: GapState) -> dict[str, Any]:
    missing = gap.missing()
    lacks = f"lacks {listed(missing)}" if missing else f"releases {gap.next}"
    return {
        "summary": f"{lacks}, with {gap.buffered:,} parked" + (", timed out" if gap.overdue else ""),
        "next": gap.next,
        "resume_at": gap.resume_at,
        "buffered": gap.buffered,
        "missing": missing,
        "timers": {} if gap.overdue else {"timeout": _time(gap.deadline)},
    }


def _instance(instance: InstanceState) -> dict[str, Any]:
    return {
        "summary": f"last ran {instance.step}",
        "state": msgspec.json.decode(instance.state),
        "correlation_id": instance.correlation_id,
        "compensations": [each.outgoing.type for each in instance.compensations],
        "timers": {name: _time(timer.due) for name, timer in instance.timers.items()},
    }


def _workflow(workflow: WorkflowState) -> dict[str, Any]:
    at = workflow.suspension
    assert at
    cancelled = "is cancelled, and " if workflow.is_cancelled or workflow.was_cancelled else ""
    replies = f", has {at.replies:,} of {at.requests:,}" if at.requests > 1 else ""
    return {
        "summary": f"{cancelled}waits at {at.line}: {at.what}{replies}",
        "line": at.line,
        "correlation_id": workflow.correlation_id,
        "version": workflow.version,
        "steps": workflow.steps,
        "unreceived": [name for name, _ in workflow.inbox[:MAX_SHOWN]],
        "timers": {"wakes": _time(at.timer.due)} if at.timer else {},
    }


def _time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
