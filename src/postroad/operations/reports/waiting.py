"""Waiting messages, and the groups, gaps and process instances that are open."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from datetime import datetime
from typing import TypeVar

import msgspec

from postroad.core.messages.alerts import dead_letter_ref
from postroad.operations.access import Access
from postroad.operations.errors import Refused
from postroad.operations.reports.counting import STUCK_LIMIT, Budget
from postroad.operations.reports.messages import Message, MessageView, is_storable
from postroad.operations.reports.openings import LABELS, Opening, describe_opening
from postroad.operations.reports.waits import describe_wait, waiting_under
from postroad.operations.timestamps import to_optional_datetime
from postroad.stores.admin.queues import WaitingPlace

Place = TypeVar("Place")


class Awaited(msgspec.Struct):
    """The messages of one subscription that wait for the same thing.

    Attributes:
        awaits: What they wait for, such as `suppliers.saved 4` or `a handler`.
        subscription: The subscription's name.
        count: How many messages wait.
        since: When the first began to wait.
        until: When the first wait times out.
        first: The oldest of the messages.
        ref: Identifies the oldest message in this subscription, for `Operations.stuck`.
        wait: Identifies what they wait for, for `Waiting.page`.
        bus: The subscription's bus.
    """

    awaits: str
    subscription: str
    count: int
    since: datetime
    until: datetime | None
    first: Message
    ref: str = ""
    wait: str = ""
    bus: str = ""


class Waits(msgspec.Struct):
    """Waiting messages, grouped by what they wait for.

    Attributes:
        awaited: The groups, largest first.
        is_cut: Whether there are more messages or groups than were counted.
    """

    awaited: list[Awaited]
    is_cut: bool


class WaitingPage(msgspec.Struct):
    """A page of waiting messages.

    Attributes:
        awaited: One entry for each message. Those that wait for the same thing follow one another.
        next: The `after` of the next page, or None if this is the last.
    """

    awaited: list[Awaited]
    next: str | None


class OpeningsPage(msgspec.Struct):
    """A page of open groups, gaps, process instances and workflows.

    Attributes:
        openings: The oldest first.
        next: The `after` of the next page, or None if this is the last.
    """

    openings: list[Opening]
    next: str | None


class Waiting:
    """Reports on what is waiting, and for what.

    Every method raises `NotFound` if there is no such subscription, and `Refused` if several buses have
    its name, or if `after` is not from an earlier page.
    """

    def __init__(self, access: Access) -> None:
        self._access = access

    def messages(self, subscription: str | None = None, limit: int = 100, depth: int = 1) -> Waits:
        """Group the waiting messages by what they wait for. `page` lists them all.

        Args:
            subscription: Only this subscription's messages.
            limit: The most groups to return.
            depth: Multiplies the limit at which counting stops.

        Returns:
            The largest groups.
        """
        with self._access.reader() as reader:
            view, budget = MessageView(reader), Budget(STUCK_LIMIT * depth)
            groups = reader.queues.wait_groups(view.directory.ids(subscription), budget.limit, limit + 1)
            is_cut = budget.spend(sum(each.count for each in reader.queues.count_waiting(budget.limit)))
            firsts = {(each.first_message, each.subscription): each for each in groups[:limit]}
            awaited = _awaited(view, list(firsts))
        for place, each in awaited.items():
            group = firsts[place]
            each.count, each.since = group.count, to_optional_datetime(group.since) or each.since
            each.until = min(filter(None, [each.until, to_optional_datetime(group.until)]), default=None)
        return Waits(list(awaited.values()), is_cut or len(groups) > limit)

    def page(
        self,
        subscription: str | None = None,
        wait: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> WaitingPage:
        """List the waiting messages one by one, however many there are.

        Args:
            subscription: Only this subscription's messages.
            wait: Only those that wait for this, which is an `Awaited.wait`.
            after: The `next` of the previous page.
            limit: The most messages to return.

        Returns:
            The messages, and where to continue.
        """
        start = _read_place(after, WaitingPlace) if after else WaitingPlace(wait or "")
        if not is_storable(start.wait):
            return WaitingPage([], None)
        with self._access.reader() as reader:
            view = MessageView(reader)
            found = reader.queues.waiting(view.directory.ids(subscription), start, bool(wait), limit + 1)
            awaited = _awaited(view, [(each.message, each.subscription) for each in found[:limit]])
        return WaitingPage(list(awaited.values()), _place_text(found[limit - 1]) if found[limit:] else None)

    def find(self, text: str, subscription: str | None = None, limit: int = 100) -> list[Awaited]:
        """Find waiting messages of any age, by their id, their key or the key that they wait for.

        Args:
            text: The exact id or key.
            subscription: Only this subscription's messages.
            limit: The most messages to return.

        Returns:
            One entry for each message, the oldest first.
        """
        if not is_storable(text):
            return []
        with self._access.reader() as reader:
            view = MessageView(reader)
            ids = view.directory.ids(subscription)
            numbers = reader.messages.with_id(text, limit) + waiting_under(
                reader, view.directory, text, limit
            )
            numbers += [each for id in ids for each in reader.queues.blocking(id, text, limit)]
            places = [(number, id) for number in sorted(set(numbers)) for id in ids]
            return list(_awaited(view, places).values())[:limit]

    def openings(
        self, subscription: str | None = None, key: str | None = None, limit: int = 100
    ) -> list[Opening]:
        """List open groups, gaps and process instances. `Operations.status` counts them.

        Args:
            subscription: Only this subscription's.
            key: Only those with this key.
            limit: The most to return. `openings_page` lists them all.

        Returns:
            The oldest first.
        """
        if key is None:
            return self.openings_page(subscription, None, limit).openings
        with self._access.reader() as reader:
            view = MessageView(reader)
            ids = view.directory.ids(subscription) if is_storable(key) else []
            found = [each for id in ids for each in reader.pattern_state.open_with_key(id, key)]
            return [each for state in sorted(found)[:limit] if (each := describe_opening(view, state))]

    def openings_page(
        self, subscription: str | None = None, after: str | None = None, limit: int = 100
    ) -> OpeningsPage:
        """List the open groups, gaps, process instances and workflows, however many there are.

        Args:
            subscription: Only this subscription's.
            after: The `next` of the previous page.
            limit: The most to return.

        Returns:
            The oldest first, and where to continue.
        """
        start = _read_place(after, tuple[float, int, str]) if after else (0.0, 0, "")
        if not is_storable(start[2]):
            return OpeningsPage([], None)
        with self._access.reader() as reader:
            view = MessageView(reader)
            ids = view.directory.ids(subscription)
            patterns = {each.declaration.pattern for each in view.directory if each.id in ids}
            labels = {label for pattern, label in LABELS.items() if pattern in patterns}
            found = sorted(reader.pattern_state.oldest_open(ids, labels, start, limit + 1))
            openings = [each for state in found[:limit] if (each := describe_opening(view, state))]
        last = found[limit - 1] if found[limit:] else None
        return OpeningsPage(
            openings, _place_text((last.opened_at, last.subscription, last.key)) if last else None
        )


def _awaited(view: MessageView, places: list[tuple[int, int]]) -> dict[tuple[int, int], Awaited]:
    """Describe those that are still waiting, by message and subscription."""
    messages = view.messages({number for number, _ in places})
    found = {
        (each.message, each.subscription): each for each in view.reader.queues.deliveries(list(messages))
    }
    awaited = {}
    for place in places:
        if (delivery := found.get(place)) and delivery.wait and delivery.state == "waiting":
            message, (awaits, until) = messages[delivery.message], describe_wait(view.reader, delivery)
            awaited[place] = Awaited(
                awaits=awaits or str(delivery.wait),
                subscription=view.directory.name(delivery.subscription),
                count=1,
                since=to_optional_datetime(delivery.waiting_since) or message.accepted_at,
                until=until,
                first=message,
                ref=dead_letter_ref(*place),
                wait=delivery.wait.encode(),
                bus=view.directory.bus(delivery.subscription),
            )
    return awaited


def _place_text(place: tuple[object, ...]) -> str:
    return urlsafe_b64encode(msgspec.json.encode(place)).decode()


def _read_place(text: str, shape: type[Place]) -> Place:
    try:
        return msgspec.json.decode(urlsafe_b64decode(text), type=shape)
    except ValueError:
        raise Refused("that is not where a page ended: begin with the first page") from None
