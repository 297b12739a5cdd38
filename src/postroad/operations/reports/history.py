"""Traces a message's causes and effects."""

from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

from postroad.core.messages.delivery import Outcome
from postroad.operations.controls.actions import describe_action
from postroad.operations.errors import NotFound
from postroad.operations.reports.group_results import GroupResults
from postroad.operations.reports.messages import Message, MessageView, is_storable
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.messages import MessageReader

_MAX_FAILURES = 500

_What: TypeAlias = Literal["accepted", "failed", "died", "action"] | Outcome


class Failure(msgspec.Struct):
    """A failed attempt.

    Attributes:
        message: The message's number.
        subscription: The subscription whose handler failed.
        at: When it failed.
        error: The error, with sensitive values masked.
        traceback: The traceback, masked likewise.
    """

    message: int
    subscription: str
    at: datetime
    error: str
    traceback: str | None


class TimelineEntry(msgspec.Struct):
    """Something that happened to a message in a trace.

    Attributes:
        at: When it happened.
        what: `accepted`, `failed`, `died`, an outcome such as `discarded`, or an operator's `action`.
        message: The message's number.
        id: The message's id.
        channel: The message's channel.
        by: The sender, the subscription or the operator. It is empty where the content is `erased`.
        detail: The error, the reason or the action.
        store: As in `Message`.
    """

    at: datetime
    what: _What
    message: int
    id: str
    channel: str
    by: str
    detail: str = ""
    store: str = ""


class Trace(msgspec.Struct):
    """A message with its causes and effects.

    Attributes:
        id: The id that was traced.
        messages: In the order of the log, so a cause comes before its effects.
        timeline: What happened to the messages, oldest first.
        is_cut: Whether the trace stopped at its limit.
        origins: Over several stores: for each message that came through a broker, its place in `messages`
            and that of the message that the other service sent.
        unavailable: Over several stores: the errors of those that did not answer.
    """

    id: str
    messages: list[Message]
    timeline: list[TimelineEntry]
    is_cut: bool
    origins: dict[int, int] = {}
    unavailable: list[str] = []

    def causes(self) -> list[int | None]:
        """Find each message's cause.

        Returns:
            For each of `messages`, its cause's place in that list, or None if that is not in the trace.
        """
        places = {(each.store, each.number): place for place, each in enumerate(self.messages)}
        return [
            self.origins.get(place, places.get((each.store, each.cause or 0)))
            for place, each in enumerate(self.messages)
        ]

    def tree(self) -> list[tuple[int, Message]]:
        """Arrange the messages as a tree.

        Returns:
            The messages depth first, each after its cause and with its depth.
        """
        effects: dict[int | None, list[int]] = {}
        for place, cause in enumerate(self.causes()):
            effects.setdefault(cause, []).append(place)
        rows, pending = [], [(0, place) for place in reversed(effects.get(None, []))]
        while pending:
            depth, place = pending.pop()
            rows.append((depth, self.messages[place]))
            pending += [(depth + 1, effect) for effect in reversed(effects.get(place, []))]
        return rows


def read_trace(view: MessageView, id: str, limit: int) -> Trace:
    log = view.reader.messages
    own = log.with_id(id, limit) if is_storable(id) else []
    if not own:
        raise NotFound(
            f"no message has the id {id!r}: it may be past its retention, or be a key to search for"
        )
    causes = _causes(log, own, limit)
    groups = GroupResults(view.reader, view.directory)
    effects = _effects(log, groups, own, limit)
    for number in log.from_other_services(min(own), limit):
        # Its cause is unknown if there were several steps elsewhere.
        if len(effects) < limit and (
            (cause := log.cause(number)) is None or cause in own or cause in effects
        ):
            causes[number] = cause
            effects += [number, *_effects(log, groups, [number], limit - len(effects))]
    messages = view.messages({*own, *causes, *filter(None, causes.values()), *effects})
    for message in messages.values():
        message.cause = message.cause or causes.get(message.number)
        if message.cause not in messages:  # A group's result is shown under the part that was traced.
            message.cause = groups.parts.get(message.number, message.cause)
    is_cut = max(map(len, (own, causes, effects))) >= limit
    return Trace(id, list(messages.values()), _timeline(view, messages), is_cut)


def _causes(log: MessageReader, numbers: list[int], limit: int) -> dict[int, int | None]:
    causes: dict[int, int | None] = {}
    pending = list(numbers)
    while pending and len(causes) < limit:
        if (number := pending.pop()) not in causes:
            causes[number] = cause = log.cause(number)
            pending += [cause] if cause else []
    return causes


def _effects(log: MessageReader, groups: GroupResults, generation: list[int], limit: int) -> list[int]:
    effects: list[int] = []
    while generation and len(effects) < limit:
        found = {*log.effects(generation, limit - len(effects)), *groups.of(generation)}
        generation = sorted(found.difference(effects))[: limit - len(effects)]
        effects += generation
    return effects


def failures(
    view: MessageView, messages: dict[int, Message], subscription: int | None = None
) -> list[Failure]:
    """Oldest first."""
    return [
        Failure(
            message=each.message,
            subscription=view.directory.name(each.subscription),
            at=to_datetime(each.at),
            error=view.error(each.error, messages[each.message]),
            traceback=each.traceback and view.error(each.traceback, messages[each.message]),
        )
        for each in view.reader.messages.failures(list(messages), _MAX_FAILURES)
        if subscription in (None, each.subscription)
    ]


def _timeline(view: MessageView, messages: dict[int, Message]) -> list[TimelineEntry]:
    timeline = []

    def add(at: datetime, what: _What, number: int, by: str, detail: str) -> None:
        timeline.append(
            TimelineEntry(at, what, number, messages[number].id, messages[number].channel, by, detail)
        )

    for message in messages.values():
        add(message.accepted_at, "accepted", message.number, message.sender or message.source, "")
    for failure in failures(view, messages):
        add(failure.at, "failed", failure.message, failure.subscription, failure.error)
    for message in messages.values():
        for status in message.unfinished:
            if status.died_at:
                add(status.died_at, "died", message.number, status.subscription, status.reason or "")
        for each in message.withdrawn:
            add(each.at, each.outcome, message.number, each.subscription, "")
        if message.erased_at:
            add(message.erased_at, "erased", message.number, "", "")
    for stored in view.reader.actions.on_messages(list(messages)):
        action = describe_action(view.directory, stored)
        detail = f"{action.verb} for {action.subscription}"
        add(action.at, "action", action.message or 0, action.operator, detail)
    return sorted(timeline, key=lambda entry: entry.at)
