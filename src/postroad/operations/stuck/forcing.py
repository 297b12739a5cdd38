"""Ends a process instance or a workflow in the store, for when its code cannot do that."""

import msgspec

from postroad.core import limits
from postroad.core.messages.outgoing import CLEANUP, Outgoing, add_headers
from postroad.core.messages.replies import fault_for
from postroad.core.messages.topics import PRIVATE
from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.waits import PatternWait
from postroad.operations.erasure.states import end_provenance
from postroad.operations.errors import Refused
from postroad.operations.reports.openings import requests_of, timers_of
from postroad.operations.stuck.context import OPERATORS_SOURCE
from postroad.operations.stuck.controls import sent_before
from postroad.operations.stuck.target import Target
from postroad.operations.wording import counted
from postroad.patterns.instances import FINISHED, INSTANCE
from postroad.patterns.open_state import InstanceState, WorkflowState
from postroad.patterns.process_manager import aborted_part
from postroad.patterns.stateful import ABORT, CONTROL_TYPES
from postroad.patterns.workflows.instance import inbox_part, sent_back


def force_abort(target: Target) -> str:
    record, tx, (id, key) = target.record, target.tx, (target.subscription.id, target.key)
    assert isinstance(record, InstanceState | WorkflowState)
    if target.is_running:
        raise Refused(
            f"a worker is running {target.name} right now: try again, or pause its subscription first"
        )
    removed = _withdraw_requests(target) + _remove_control_messages(target)
    if isinstance(record, InstanceState):
        compensations = [each.caused_by(target.cause) for each in reversed(record.compensations)]
        target.send(compensations)
        tx.pattern_state.delete_parts(id, key, [INSTANCE, CANCEL_NOTICE])
        tx.pattern_state.set_expiring(id, key, aborted_part(record.id), b"1")
        outcome = f"has sent {counted(len(compensations), 'compensation')}"
    else:
        target.send([*_fault(target, record), *_unreceived(target, record)])
        tx.pattern_state.delete(id, key)
        outcome = "none of its compensation has run"
    tx.pattern_state.set_expiring(id, key, FINISHED, b"1")
    end_provenance(tx, id, key, record.provenance)
    tx.pattern_state.wake(PatternWait(id, CANCEL_NOTICE, key))
    target.context.record("force abort", target.name, [(target.latest_input, id), *removed])
    return f"{target.name[0].upper()}{target.name[1:]} has ended, and {outcome}."


def _withdraw_requests(target: Target) -> list[tuple[int, int]]:
    """A workflow's compensation that is under way is left to run, and a dead request stays visible."""
    record = target.record
    if isinstance(record, WorkflowState) and record.suspension and record.suspension.is_kept:
        return []
    ids = requests_of(target.tx, target.state, record)
    requests = target.tx.pattern_state.sent_by(target.subscription.id, ids)
    return target.tx.deliveries.withdraw([each.number for each in requests], with_dead=False)


def _remove_control_messages(target: Target) -> list[tuple[int, int]]:
    tx, id = target.tx, target.subscription.id
    timers = tx.pattern_state.sent_by(id, [each.id for each in timers_of(target.record).values()])
    blocking = tx.messages.summaries(tx.queues.blocking(id, target.key, 10))
    numbers = [each.number for each in timers] + [
        each.number for each in blocking if each.type in CONTROL_TYPES
    ]
    return target.tx.deliveries.remove(numbers + sent_before(target, ABORT), "cancelled")


def _fault(target: Target, workflow: WorkflowState) -> list[Outgoing]:
    """For whoever requested the workflow."""
    first = target.tx.messages.get(int(workflow.provenance.name))
    request = msgspec.structs.replace(
        target.cause,
        message=first and first.number,
        id=first.id if first else workflow.correlation_id,
        type=first.type if first else target.subscription.name,
        encoded_headers=limits.encode_headers(workflow.headers),
    )
    faults = fault_for(request, OPERATORS_SOURCE, target.subscription.full_name, "cancelled", "cancelled")
    for fault in faults:
        add_headers(fault, {CLEANUP: True})
    return faults


def _unreceived(target: Target, workflow: WorkflowState) -> list[Outgoing]:
    """Queue the messages in its inbox again. They then count as late, instead of being lost."""
    subscription, names = target.subscription, [inbox_part(number) for _, number in workflow.inbox]
    stored = target.tx.pattern_state.named_parts(subscription.id, target.key, names)
    channel = next(topic for topic in subscription.topics if topic.startswith(PRIVATE))
    return [sent_back(stored[name], channel, subscription.bus, target.cause) for name in names]
