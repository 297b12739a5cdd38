"""Starts and ends detours, which put a filter in front of a running subscription."""

import time

import msgspec

from postroad.core.errors import StoreUnavailable
from postroad.core.messages.topics import PRIVATE
from postroad.operations.access import Access
from postroad.operations.controls.filters import FilterCheck
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.operations.wording import counted
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.subscriptions import StoredSubscription
from postroad.stores.subscriptions import detours as stored

_RETRY_PAUSE = 0.05  # seconds


class Detour(msgspec.Struct):
    """A filter that an operator has put in front of a subscription.

    Attributes:
        subscription: The subscription whose messages are diverted.
        via: The filter's subscription.
        channels: The channels whose messages go through the filter.
        exit: The filter's `to=`. What it sends there goes on to the subscription.
        bus: The bus of the diverted subscription.
        via_bus: The filter's bus.
    """

    subscription: str
    via: str
    channels: list[str]
    exit: str
    bus: str
    via_bus: str = ""


class EndedDetour(msgspec.Struct):
    """What a filter still had when its detour ended. All of it is back with the subscription.

    Attributes:
        queued: How many messages now go on unfiltered.
        dead: How many dead letters are now the subscription's own.
    """

    queued: int = 0
    dead: int = 0

    def __str__(self) -> str:
        parts = ["Ended the detour."]
        if self.queued:
            parts.append(f"{counted(self.queued, 'message')} came back unfiltered.")
        if self.dead:
            parts.append(f"{counted(self.dead, 'dead letter')} came back, to retry or discard.")
        return " ".join(parts)


class DetourControl:
    """The part of `Control` that deals with detours."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def detours(self) -> list[Detour]:
        """List the detours.

        Returns:
            Every detour that is in force.
        """
        with self._access.reader() as reader:
            by_id = Directory(reader).by_id
            return [
                _describe(by_id[each.subscription], by_id[each.via], each.exit)
                for each in reader.subscriptions.detours()
            ]

    def filters_for(self, subscription: str) -> list[str]:
        """List the filters that `add_detour` would accept.

        Args:
            subscription: The subscription whose messages would be diverted.

        Returns:
            Each filter as `bus/name`.
        """
        with self._access.reader() as reader:
            directory, check, busy = Directory(reader), FilterCheck(reader), _in_detours(reader)
            found = directory.find(subscription)
            return [each.full_name for each in directory if not _refusal(check, busy, found, each)]

    def add_detour(self, subscription: str, via: str) -> None:
        """Send a subscription's new messages through a filter first.

        What the filter passes on keeps the original's id, headers, return address, tenant, priority, expiry
        and place in its key's order.

        Args:
            subscription: The subscription whose messages are diverted.
            via: The filter's subscription.

        Raises:
            Refused: Either is part of a detour already, or the filter does not fit. It must have channels of
                its own, take every type that the subscription gets, and pass on only types that it takes.
        """
        with self._access.transaction() as tx:
            tx.serialise()  # Two operators must not both get the same filter.
            directory = Directory(tx)
            found, filter = directory.find(subscription), directory.find(via)
            if refusal := _refusal(FilterCheck(tx), _in_detours(tx), found, filter):
                raise Refused(refusal)
            if not tx.subscriptions.add_detour(
                stored.Detour(found.id, filter.id, filter.declaration.emits[0])
            ):
                raise Refused(f"{found.name} has just been given another detour: see `postroad detour list`")
            tx.actions.add(self._access.operator, "detour", f"via {via}", found.id)

    def remove_detour(self, subscription: str, timeout: float = 10.0) -> EndedDetour:
        """End a detour at once. The messages that the filter still has go back, in their order.

        Args:
            subscription: The subscription whose messages are diverted.
            timeout: For how many seconds to try again after a transient error, such as a deadlock.

        Returns:
            How many messages came back. The filter's dead letters stay dead, as the subscription's own.

        Raises:
            NotFound: The subscription has no detour.
        """
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self._remove_detour(subscription)
            except StoreUnavailable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_PAUSE)

    def _remove_detour(self, subscription: str) -> EndedDetour:
        ended = EndedDetour()
        with self._access.transaction() as tx:
            directory = Directory(tx)
            found = directory.find(subscription)
            if (via := tx.subscriptions.remove_detour(found.id)) is None:
                raise NotFound(f"{found.name} has no detour")
            action = tx.actions.add(
                self._access.operator, "end detour", f"via {directory.name(via)}", found.id
            )
            for returned in filter(None, tx.subscriptions.take_back(found.id, via)):
                tx.actions.add_letters(action, found.id, [each.message for each in returned], None)
                dead = sum(each.state == "dead" for each in returned)
                ended.dead += dead
                ended.queued += len(returned) - dead
        return ended


def _describe(detoured: StoredSubscription, filter: StoredSubscription, exit: str) -> Detour:
    channels = sorted(topic for topic in detoured.topics if not topic.startswith(PRIVATE))
    return Detour(detoured.name, filter.name, channels, exit, detoured.bus, filter.bus)


def _in_detours(reader: AdminReader) -> set[int]:
    return {id for each in reader.subscriptions.detours() for id in (each.subscription, each.via)}


def _refusal(
    check: FilterCheck, in_detours: set[int], detoured: StoredSubscription, filter: StoredSubscription
) -> str | None:
    if detoured.id == filter.id:
        return f"{filter.name} cannot be its own filter: choose another subscription"
    for each in detoured, filter:
        if each.id in in_detours:
            return f"{each.name} is part of a detour already: see `postroad detour list`"
    return check.why_unfit(detoured, filter)
