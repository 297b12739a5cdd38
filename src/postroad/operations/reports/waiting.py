"""Waiting messages, and the groups, gaps and process instances that are open."""

from datetime import datetime
from typing import Any

import msgspec

from postroad.core.messages.sensitive import masked
from postroad.operations.access import Access
from postroad.operations.reports.counting import STUCK_LIMIT, Budget
from postroad.operations.reports.messages import Message, MessageView, is_storable
from postroad.operations.timestamps import to_datetime, to_optional_datetime
from postroad.patterns.open_state import describe


class Awaited(msgspec.Struct):
    """The messages of one subscription that wait for the same thing.

    Attributes:
        awaits: What they wait for, such as `suppliers.saved 4` or `a handler`.
        subscription: The subscription's name.
        count: How many messages wait.
        since: When the first began to wait.
        until: When the first wait times out.
        first: The oldest of the messages.
    """

    awaits: str
    subscription: str
    count: int
    since: datetime
    until: datetime | None
    first: Message


class Waits(msgspec.Struct):
    """Waiting messages, grouped by what they wait for.

    Attributes:
        awaited: The groups, largest first.
        is_cut: Whether there are more messages or groups than were counted.
    """

    awaited: list[Awaited]
    is_cut: bool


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
    """

    subscription: str
    label: str
    key: str
    opened_at: datetime
    age_seconds: float
    summary: str
    timers: dict[str, str]
    details: dict[str, Any]


class Waiting:
    """Reports on what is waiting, and for what."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def messages(self, subscription: str | None = None, limit: int = 100, depth: int = 1) -> Waits:
        """Group the waiting messages by what they wait for.

        Args:
            subscription: Only this subscription's messages.
            limit: The most groups to return.
            depth: Multiplies the limit at which counting stops.

        Returns:
            The largest groups.

        Raises:
            NotFound: There is no such subscription.
            Refused: Several buses have that name.
        """
        with self._access.reader() as reader:
            view, budget = MessageView(reader), Budget(STUCK_LIMIT * depth)
            groups = reader.queues.wait_groups(view.directory.ids(subscription), budget.limit, limit + 1)
            is_cut = budget.spend(sum(each.count for each in reader.queues.count_waiting(budget.limit)))
            messages = view.messages(group.first_message for group in groups)
        awaited = [
            Awaited(
                awaits=str(group.wait),
                subscription=view.directory.name(group.subscription),
                count=group.count,
                since=to_optional_datetime(group.since) or first.accepted_at,
                until=to_optional_datetime(group.until),
                first=first,
            )
            for group in groups[:limit]
            if (first := messages.get(group.first_message))
        ]
        return Waits(awaited, is_cut or len(groups) > limit)

    def openings(
        self, subscription: str | None = None, key: str | None = None, limit: int = 100
    ) -> list[Opening]:
        """List open groups, gaps and process instances. `Operations.status` counts them.

        Args:
            subscription: Only this subscription's.
            key: Only those with this key.
            limit: The most to return.

        Returns:
            The oldest first.

        Raises:
            NotFound: There is no such subscription.
            Refused: Several buses have that name.
        """
        with self._access.reader() as reader:
            view, now, states = MessageView(reader), reader.now(), reader.pattern_state
            ids = view.directory.ids(subscription)
            if key is None:
                found = states.oldest_open(ids, limit, limit if subscription is None else 10 * STUCK_LIMIT)
            else:
                found = [each for id in ids if is_storable(key) for each in states.open_with_key(id, key)]
            # A process may copy a field of any message into its state, so every sensitive name is masked.
            sensitive, openings = view.masks.all_names(), []
            for state in sorted(found)[:limit]:
                if (value := states.value(state)) is not None:
                    details = describe(state.label, value)
                    opening = Opening(
                        subscription=view.directory.name(state.subscription),
                        label=state.label,
                        key=state.key,
                        opened_at=to_datetime(state.opened_at),
                        age_seconds=now - state.opened_at,
                        summary=details.pop("summary"),
                        timers=details.pop("timers"),
                        details=masked(details, sensitive),
                    )
                    openings.append(opening)
        return openings
