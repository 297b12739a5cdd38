"""The failure policy: what becomes of a message that did not succeed."""

import random
from collections.abc import Sequence

from postroad.core.errors import CodecUnavailable, describe
from postroad.core.handlers.options import Options
from postroad.core.limits import storable
from postroad.core.messages.delivery import AWAITING_REKEY, Delivery, Reason, State, Transition
from postroad.core.messages.hidden_errors import Sealed, safe_text
from postroad.core.messages.sensitive import mask_for_log
from postroad.core.messages.sensitivity import Addressed, Sensitivity
from postroad.core.messages.versions import NewerVersion
from postroad.core.runs.signals import Reject, RetryAfter, Snooze, Wait
from postroad.core.waits import LONGEST_DEPLOY, AnyWait, DeployWait, PatternWait
from postroad.worker.tracebacks import hidden_error, traceback_of

MAX_CRASHES = 3
ALONE_FROM = 2  # a message that was in this many crashes runs with nothing beside it
# After this many transient errors they count as attempts, as the handler itself may be causing them.
MAX_INTERRUPTIONS = 20

_SHORTEST_SNOOZE = 0.01  # seconds; with none, a message that always snoozes would keep a core busy
_FIRST_CODEC_RETRY, _CODEC_DOUBLINGS = 0.5, 5  # from half a second to 16
_HOLD_NOTHING = ("expired", "conflict", "late")  # later messages of the key cannot depend on these
_DEPLOY_RECHECK = 5.0  # seconds
# A waiting handler also runs again now and then, in case what it needs came without a message.
_FIRST_RECHECK, _SLOWEST_RECHECK = 15.0, 600.0
_OVERDUE_RECHECK = 2.0  # seconds, while earlier messages may still end a wait that has timed out


def _transition(delivery: Delivery, state: State) -> Transition:
    return Transition(
        message=delivery.message,
        claim=delivery.claim,
        state=state,
        key=delivery.key,
        attempts=delivery.attempts,
    )


def _later(delivery: Delivery, state: State, delay: float | None, holds: bool = True) -> Transition:
    transition = _transition(delivery, state)
    transition.holds = holds and delivery.key is not None
    if delivery.expires_at is not None:
        lifetime = max(0.0, delivery.expires_at - delivery.claimed_at)
        delay = lifetime if delay is None else min(delay, lifetime)
    transition.delay = delay
    return transition


def _carry_over(delivery: Delivery, transition: Transition) -> Transition:
    """Keep the counts and the wait, for a message whose handler did not run to an end."""
    transition.crash_count, transition.interruptions = delivery.crash_count, delivery.interruptions
    transition.wait = delivery.wait
    transition.waiting_since, transition.wait_until = delivery.waiting_since, delivery.wait_until
    return transition


def released(delivery: Delivery) -> Transition:
    """Back in the queue as if it had never been claimed."""
    return _carry_over(delivery, _transition(delivery, "ready"))


def isolated(delivery: Delivery) -> Transition:
    """Back in the queue, to be claimed by itself, so that no other message can waste its next run."""
    transition = released(delivery)
    transition.crash_count = max(1, transition.crash_count)
    return transition


def snoozed(delivery: Delivery, delay: float) -> Transition:
    transition = _carry_over(delivery, _later(delivery, "retrying", max(delay, _SHORTEST_SNOOZE)))
    transition.crash_count = transition.interruptions = 0
    return transition


def awaiting_codec(delivery: Delivery, error: CodecUnavailable) -> Transition:
    """Snoozed with backoff, for however long the outage lasts. Only the first try's error is recorded."""
    tries = min(delivery.interruptions, _CODEC_DOUBLINGS)
    transition = snoozed(delivery, error.delay or _FIRST_CODEC_RETRY * 2**tries)
    transition.interruptions = tries + 1
    if not tries:
        _set_error(transition, error, Sensitivity().covers([delivery]))
    return transition


def rekeyed(delivery: Delivery, key: str | None) -> Transition:
    """Back in the queue, under the key by which its pattern correlates it."""
    transition = _transition(delivery, "ready")
    transition.key = key
    return transition


def dead(delivery: Delivery, options: Options, reason: Reason, error: str, holds: bool = True) -> Transition:
    transition = _transition(delivery, "dead")
    transition.reason, error = reason, storable(error)
    if options.sensitivity.covers([delivery]):
        transition.error = safe_text(error, options.sensitivity.names)
        if transition.error != error:
            transition.traceback = Sealed("", error, None).encode()
    else:
        transition.error = mask_for_log(error)
    has_own_key = delivery.key not in (None, AWAITING_REKEY)
    transition.holds = holds and has_own_key and options.on_dead == "hold" and reason not in _HOLD_NOTHING
    return transition


def unfit(delivery: Delivery, options: Options) -> Transition | None:
    """A dead letter, if the message must not reach the handler."""
    if delivery.sole_crash_count >= MAX_CRASHES:
        return dead(
            delivery,
            options,
            "crashed",
            f"a worker died {delivery.sole_crash_count} times while running only this",
        )
    if delivery.expires_at is not None and delivery.expires_at <= delivery.claimed_at:
        return dead(delivery, options, "expired", "it expired before it could be handled")
    return None


def unwrapped(error: BaseException) -> BaseException:
    """A `TaskGroup` wraps what its tasks raise. One error, or one kind of signal, stands for the group."""
    while isinstance(error, BaseExceptionGroup):
        first, *others = error.exceptions
        is_signal = isinstance(first, Reject | RetryAfter | Snooze | Wait | CodecUnavailable)
        if others and not (is_signal and all(type(each) is type(first) for each in others)):
            break
        error = first
    return error


def without_attempt(
    delivery: Delivery, options: Options, error: BaseException, has_wait_expired: bool
) -> Transition | None:
    """The transition for an error that only asks for a later run. None for one that is a failed attempt."""
    if isinstance(error, Wait):
        return waiting(delivery, options, error.wait, error.timeout, has_wait_expired)
    if isinstance(error, Snooze):
        return snoozed(delivery, error.delay)
    if isinstance(error, CodecUnavailable):
        return awaiting_codec(delivery, error)
    if isinstance(error, NewerVersion):  # A pattern may have stored a part that newer code wrote.
        return awaiting_version(delivery, error)
    return None


def failed(
    delivery: Delivery,
    options: Options,
    error: BaseException,
    is_final: bool = False,
    touched: Sequence[Addressed] = (),
) -> Transition:
    """`touched` are the other messages that the run was given or has sent."""
    attempts = delivery.attempts + 1
    if is_final or isinstance(error, Reject) or attempts >= options.retry.attempts:
        is_invalid = isinstance(error, Reject) and error.invalid
        transition = dead(delivery, options, "invalid" if is_invalid else "failed", "")
    else:
        backoff = options.retry.pause_after(attempts)
        transition = _later(
            delivery, "retrying", error.pause(backoff) if isinstance(error, RetryAfter) else backoff
        )
    transition.attempts = attempts
    _set_error(transition, error, options.sensitivity.covers([delivery, *touched]))
    return transition


def _set_error(transition: Transition, error: BaseException, is_sensitive: bool) -> None:
    if is_sensitive:
        transition.error, transition.traceback = hidden_error(error)
        return
    transition.error = storable(mask_for_log(describe(error)))
    if error.__traceback__:
        transition.traceback = storable(mask_for_log(traceback_of(error)))


def interrupted(delivery: Delivery) -> Transition | None:
    """Another run soon, with no attempt spent, unless that has happened too often."""
    if delivery.interruptions >= MAX_INTERRUPTIONS:
        return None
    pause = random.uniform(0, min(5.0, 0.02 * 1.5**delivery.interruptions))
    transition = _carry_over(delivery, _later(delivery, "retrying", pause))
    transition.interruptions += 1
    return transition


def waiting(
    delivery: Delivery,
    options: Options,
    wait: AnyWait,
    timeout: float | None,
    has_wait_expired: bool,
) -> Transition:
    """A parked message is woken only by its own pattern, so it holds no key and needs no recheck."""
    now, is_parked = delivery.claimed_at, isinstance(wait, PatternWait)
    since = now if delivery.waiting_since is None else delivery.waiting_since
    until = None if timeout is None else since + timeout
    delay = None if until is None else until - now
    if delay is not None and delay <= 0:
        if has_wait_expired and wait == delivery.wait:
            error = f"waited {timeout:g} s for {wait}"
            return dead(delivery, options, "unmet", error, holds=not is_parked)
        delay = _OVERDUE_RECHECK
    if delay is not None and not is_parked:
        delay = min(delay, max(_FIRST_RECHECK, now - since), _SLOWEST_RECHECK)
    transition = _later(delivery, "waiting", delay, holds=not is_parked)
    transition.wait, transition.waiting_since, transition.wait_until = wait, since, until
    if not is_parked:
        # At once, unless the handler has long been waiting for something new on every run.
        transition.recheck_after = 0.0 if delivery.wait is None else min(1.0, (now - since) / 10)
    return transition


def postponed(delivery: Delivery, wait: PatternWait, seconds: float) -> Transition:
    transition = _later(delivery, "waiting", seconds, holds=False)
    transition.wait, transition.waiting_since = wait, delivery.waiting_since or delivery.claimed_at
    return transition


def awaiting_version(delivery: Delivery, newer: NewerVersion) -> Transition:
    """It keeps its place in its key, for a worker that knows its version."""
    return deferred(delivery, newer.wait, delivery.claimed_at, None, str(newer))


def deferred(
    delivery: Delivery, wait: AnyWait, since: float, pause: float | None, why: str | None
) -> Transition:
    """It keeps its place in its key, and is tried again after `pause` or when it is woken."""
    transition = _later(delivery, "waiting", pause)
    transition.wait, transition.waiting_since, transition.error = wait, since, why and storable(why)
    return transition


def awaiting_deploy(delivery: Delivery, options: Options, error: str) -> Transition:
    """For a channel that this code does not take. A newer worker may, and if none comes it is dead."""
    since = delivery.claimed_at if delivery.waiting_since is None else delivery.waiting_since
    if delivery.claimed_at - since >= LONGEST_DEPLOY:
        return dead(delivery, options, "invalid", error)
    why = error if delivery.waiting_since is None else None
    return deferred(delivery, DeployWait(delivery.channel), since, _DEPLOY_RECHECK, why)
