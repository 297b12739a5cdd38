"""The control bus. Its settings are in the store, so every claim reads them and they survive restarts."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from postroad.core.errors import DeclarationError
from postroad.operations.access import Access
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.sending.cancellation import Cancellation
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.subscriptions import StoredSubscription

MAX_CONCURRENCY = 10_000
MIN_RATE, MAX_RATE = 1e-6, 1e9
_OPERATORS_SOURCE = "postroad"  # of the `Fault` that answers a cancelled request


class Detour(msgspec.Struct):
    """A filter that an operator has put in front of a subscription.

    Attributes:
        subscription: The subscription whose messages are diverted.
        via: The filter's subscription.
        channels: The channels that now go to the filter.
        exit: The channel on which the filter passes messages on.
        bus: The bus of the diverted subscription.
    """

    subscription: str
    via: str
    channels: list[str]
    exit: str
    bus: str


class _FilterIsBusy(Refused):
    """The detour cannot be removed yet, because its filter has unfinished messages."""


class Control:
    """Changes how subscriptions run. The settings survive restarts and deploys.

    A subscription is given by its name, or as `bus/name`. Every method that takes one raises `NotFound`
    if there is no such subscription, and `Refused` if several buses have the name.
    """

    def __init__(self, access: Access) -> None:
        self._access = access

    @contextmanager
    def _action(
        self, verb: str, subscription: str, detail: str = ""
    ) -> Iterator[tuple[AdminTransaction, StoredSubscription]]:
        with self._access.transaction() as tx:
            found = Directory(tx).find(subscription)
            yield tx, found
            tx.actions.add(self._access.operator, verb, detail, found.id)

    def pause(self, subscription: str) -> None:
        """Stop workers from claiming messages. Running handlers finish, and sends are still accepted.

        Args:
            subscription: The subscription to pause.
        """
        with self._action("pause", subscription) as (tx, found):
            tx.subscriptions.set_paused(found.id, True)

    def resume(self, subscription: str) -> None:
        """Let workers claim messages again.

        Args:
            subscription: The subscription to resume.
        """
        with self._action("resume", subscription) as (tx, found):
            tx.subscriptions.set_paused(found.id, False)

    def trigger(self, schedule: str) -> None:
        """Run a schedule now. Its usual ticks stay as they are.

        Args:
            schedule: The schedule's name.

        Raises:
            Refused: It is no schedule, is paused, or has a tick that is not finished.
        """
        with self._action("trigger", schedule) as (tx, found):
            if (stored := tx.schedules.get(found.id)) is None:
                raise Refused(f"{found.name} is not a schedule in the code that was deployed last")
            if stored.paused:
                raise Refused(f"{found.name} is paused: resume it first")
            if stored.is_busy or not tx.schedules.tick_now(stored):
                raise Refused(f"{found.name} has a tick that is not finished: wait for that one")

    def cancel(
        self, id: str | None = None, *, correlation_id: str | None = None, channel: str | None = None
    ) -> int:
        """Withdraw a message, or stop a whole conversation, as `Bus.cancel` does.

        Args:
            id: The message's id.
            correlation_id: The conversation's id, instead of `id`.
            channel: The message's channel, if messages of several types have the id.

        Returns:
            How many messages were withdrawn.

        Raises:
            InvalidMessage: An argument is invalid, or the id is ambiguous.
            NotFound: The log has no such message or conversation.
        """
        store = self._access.store
        cancellation = Cancellation(store, _OPERATORS_SOURCE, id, correlation_id, channel)
        if correlation_id:
            conversations = store.conversations
            is_known = conversations.is_under_way(correlation_id) or bool(
                conversations.messages(correlation_id)
            )
        else:
            with self._access.reader() as reader:
                is_known = bool(reader.messages.with_id(id or "", 1))
        if not is_known:
            raise NotFound(f"no message has the {'id' if id else 'correlation id'} {id or correlation_id!r}")
        count = cancellation.commit()
        if count or correlation_id:
            with self._access.transaction() as tx:
                tx.actions.add(self._access.operator, "cancel", id or f"the conversation {correlation_id}")
        return count

    def set_concurrency(self, subscription: str, concurrency: int | None) -> None:
        """Override how many messages may run at once, across all workers.

        Args:
            subscription: The subscription to limit.
            concurrency: From 1 to 10,000, or None to restore what the code declares.

        Raises:
            Refused: `concurrency` is out of range.
        """
        if concurrency is not None and not 1 <= concurrency <= MAX_CONCURRENCY:
            raise Refused(f"concurrency is from 1 to {MAX_CONCURRENCY:,}: to stop a subscription, pause it")
        with self._action("concurrency", subscription, str(concurrency or "as declared")) as (tx, found):
            tx.subscriptions.override_concurrency(found, concurrency)

    def set_rate(self, subscription: str, rate: float | None) -> None:
        """Override the rate limit, across all workers.

        Args:
            subscription: The subscription to limit.
            rate: Messages a second, from 1e-6 to 1e9, or None to restore what the code declares.

        Raises:
            Refused: `rate` is out of range.
        """
        if rate is not None and not MIN_RATE <= rate <= MAX_RATE:
            raise Refused(f"a rate is from {MIN_RATE:f} to {MAX_RATE:,.0f}: to stop a subscription, pause it")
        with self._action("rate", subscription, f"{rate:g}" if rate else "as declared") as (tx, found):
            tx.subscriptions.override_rate(found, rate)

    def detours(self) -> list[Detour]:
        """List the detours.

        Returns:
            Every detour that is in force.
        """
        with self._access.reader() as reader:
            directory = Directory(reader)
            name, bus = directory.name, directory.bus
            return [
                Detour(
                    name(each.subscription), name(each.via), each.topics, each.exit, bus(each.subscription)
                )
                for each in reader.subscriptions.detours()
            ]

    def add_detour(self, subscription: str, via: str) -> None:
        """Send a subscription's new messages to a filter, and give the subscription what the filter sends.

        Args:
            subscription: The subscription whose messages are diverted.
            via: The filter's subscription.

        Raises:
            Refused: Either is part of a detour already, the filter lacks channels of its own, or the
                subscription is only a wire tap or a relay.
        """
        with self._action("detour", subscription, f"via {via}") as (tx, found):
            filter = Directory(tx).find(via)
            exit = _exit_channel(tx, found, filter)
            roles = {route.role for route in found.declaration.routes}
            if not roles or roles & {"tap", "relay"}:
                raise Refused(f"{found.name} only takes copies, so it has no messages of its own to detour")
            try:
                tx.subscriptions.add_detour(found, filter.id, exit)
            except DeclarationError as error:
                raise Refused(str(error)) from None

    def remove_detour(self, subscription: str, timeout: float = 10.0) -> None:
        """End a detour as soon as its filter's queue is empty, so that no message overtakes another.

        Args:
            subscription: The subscription whose messages are diverted.
            timeout: How many seconds to wait for the filter.

        Raises:
            NotFound: The subscription has no detour.
            Refused: The filter still had messages after `timeout`.
        """
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self._remove_detour_now(subscription)
            except _FilterIsBusy:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.05)

    def _remove_detour_now(self, subscription: str) -> None:
        with self._action("end detour", subscription) as (tx, found):
            detour = next(
                (each for each in tx.subscriptions.detours() if each.subscription == found.id), None
            )
            if detour is None:
                raise NotFound(f"{found.name} has no detour")
            if tx.queues.has_queued(detour.via):
                raise _FilterIsBusy(
                    f"{Directory(tx).name(detour.via)} still has messages that later ones would overtake: "
                    "fix its dead letters or pause the senders, and let it catch up"
                )
            tx.subscriptions.remove_detour(detour)


def _exit_channel(tx: AdminTransaction, detoured: StoredSubscription, filter: StoredSubscription) -> str:
    in_detours = {id for each in tx.subscriptions.detours() for id in (each.subscription, each.via)}
    if detoured.id == filter.id or in_detours & {detoured.id, filter.id}:
        raise Refused(
            "a detour takes two subscriptions, and neither may be part of another: see `detour list`"
        )
    sends = filter.declaration.emits
    if len(sends) != 1 or sends[0] in (*detoured.topics, *filter.topics):
        raise Refused(f"{filter.name} must send to one channel of its own: give it a to=, and start it again")
    others = (route for route in tx.subscriptions.routes() if route.subscription != detoured.id)
    if any(route.topic == sends[0] and route.role in ("handler", "subscriber") for route in others):
        raise Refused(f"another handler takes {sends[0]}: give {filter.name} a to= of its own")
    return sends[0]
