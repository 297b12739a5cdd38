"""Acts on a pattern through its own timers and control messages, which run in the order of their key.

Each of those names the group, gap or instance that it is for, so it does nothing if that ends first.
"""

import hashlib

from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import CLEANUP, add_headers, follow
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.openings import identity_of, timers_of
from postroad.operations.stuck.context import OPERATORS_SOURCE
from postroad.operations.stuck.target import Target
from postroad.patterns.open_state import GapState, WorkflowState
from postroad.patterns.stateful import ABORT, SKIP_GAP, Abort, SkipGap, to_pattern

_MAX_REQUESTS = 100  # earlier control messages of one type for one target


def close_group(target: Target) -> str:
    obstacle = _fire(target, timers_of(target.record)["timeout"].id, "close", "")
    return f"The timeout of {target.name} is due now, and closes it with what it has.{obstacle}"


def fire_timer(target: Target, timer: str | None) -> str:
    timers = timers_of(target.record)
    chosen = [name for name, each in timers.items() if timer in (None, name, each.id)]
    if not chosen:
        has = f"has only {', '.join(timers)}" if timers else "has none"
        raise NotFound(f"that timer is not set, so nothing was changed: {target.name} {has}")
    if len(chosen) > 1:
        raise Refused(f"{target.name} has several timers: name one of {', '.join(chosen)}")
    obstacle = _fire(target, timers[chosen[0]].id, "fire timer", f"{chosen[0]} of ")
    return f"The timer {chosen[0]!r} of {target.name} is due now.{obstacle}"


def _fire(target: Target, id: str, verb: str, detail: str) -> str:
    obstacle, subscription = target.require_unblocked(), target.subscription.id
    timers = [each.number for each in target.tx.pattern_state.sent_by(subscription, [id])]
    if not (timers and target.tx.deliveries.make_due(subscription, timers[0])):
        states = [
            each.state for each in target.tx.queues.deliveries(timers) if each.subscription == subscription
        ]
        how = (
            "is a dead letter: retry that" if states == ["dead"] else "is due already, so nothing was changed"
        )
        raise Refused(f"the timer of {target.name} {how}")
    target.audit(verb, timers, detail)
    return obstacle


def skip_gap(target: Target) -> str:
    gap = target.record
    assert isinstance(gap, GapState)
    obstacle, last = target.require_unblocked(), gap.resume_at - 1
    skipped = f"number {last}" if last == gap.next else f"numbers {gap.next} to {last}"
    touched = [_send(target, SKIP_GAP, SkipGap(target.key, gap.next, gap.resume_at))]
    if gap.overdue and gap.timer:  # Skipping the gap resolves the dead letter that reported it.
        timers = [
            each.number for each in target.tx.pattern_state.sent_by(target.subscription.id, [gap.timer])
        ]
        dead = [each.message for each in target.tx.dead_letters.of_messages(timers)]
        touched += {number for number, _ in target.tx.deliveries.remove(dead, "superseded")}
    target.audit("skip", touched, f"{skipped} in ")
    return f"{target.key!r} goes on without {skipped}.{obstacle}"


def abort(target: Target) -> str:
    record = target.record
    if isinstance(record, WorkflowState) and (record.is_cancelled or record.was_cancelled):
        raise Refused(f"{target.name} is cancelled already: let its compensation end, or abort it by force")
    obstacle = target.require_unblocked("retry or discard that first, or abort by force")
    target.audit("abort", [_send(target, ABORT, Abort(target.key, identity_of(record)))])
    return f"An abort of {target.name} is queued, with its compensation.{obstacle}"


def sent_before(target: Target, type: str) -> list[int]:
    """The control messages of this type that operators have sent to the target."""
    return target.tx.messages.with_id(_control_id(target, type), _MAX_REQUESTS)


def _control_id(target: Target, type: str) -> str:
    digest = hashlib.sha256(repr((target.subscription.id, target.key, identity_of(target.record))).encode())
    return f"{type.removeprefix('postroad.')}-{digest.hexdigest()[:20]}"


def _send(target: Target, type: str, content: object) -> int:
    subscription, tx = target.subscription, target.tx
    if any(each.subscription == subscription.id for each in tx.queues.deliveries(sent_before(target, type))):
        raise Refused(f"that is queued already for {target.name}, so nothing was changed")
    message = to_pattern(subscription.bus, subscription.name, target.key, type, content)
    if message.channel not in subscription.topics:
        raise Refused(f"{subscription.name} has been renamed: start its code under the new name first")
    # With a scope of its own, it is no duplicate of an earlier request that ended without effect.
    message.id, message.source, message.scope = _control_id(target, type), OPERATORS_SOURCE, new_id()
    follow(message, target.cause)
    add_headers(message, {CLEANUP: True})  # A later cancellation of the conversation must not withdraw it.
    target.send([message])
    number = tx.messages.with_identity(message.id, message.channel, message.scope)
    assert number
    return number
