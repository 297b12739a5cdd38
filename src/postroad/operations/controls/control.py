"""The control bus. Its settings are in the store, so every claim reads them and they survive restarts."""

from msgspec import UNSET, UnsetType

from postroad.operations.controls.detours import DetourControl
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.sending.cancellation import Cancellation

MAX_CONCURRENCY = 10_000
MIN_RATE, MAX_RATE = 1e-6, 1e9
_OPERATORS_SOURCE = "postroad"  # of the `Fault` that answers a cancelled request


class Control(DetourControl):
    """Changes how subscriptions run. The settings survive restarts and deploys.

    A subscription is given by its name, or as `bus/name`. Every method that takes one raises `NotFound`
    if there is no such subscription, and `Refused` if several buses have the name.
    """

    def pause(self, subscription: str) -> bool:
        """Stop workers from claiming messages. Running handlers finish, and sends are still accepted.

        Args:
            subscription: The subscription to pause.

        Returns:
            False if it was paused already.
        """
        return self._set_paused(subscription, True)

    def resume(self, subscription: str) -> bool:
        """Let workers claim messages again.

        Args:
            subscription: The subscription to resume.

        Returns:
            False if it was not paused.
        """
        return self._set_paused(subscription, False)

    def _set_paused(self, subscription: str, paused: bool) -> bool:
        with self._access.transaction() as tx:
            found = Directory(tx).find(subscription)
            if has_changed := tx.subscriptions.set_paused(found.id, paused):
                tx.actions.add(self._access.operator, "pause" if paused else "resume", "", found.id)
        return has_changed

    def trigger(self, schedule: str) -> None:
        """Run a schedule now. Its usual ticks stay as they are.

        Args:
            schedule: The schedule's name.

        Raises:
            Refused: It is no schedule, is paused, or has a tick that is not finished.
        """
        with self._access.transaction() as tx:
            found = Directory(tx).find(schedule)
            if (stored := tx.schedules.get(found.id)) is None:
                raise Refused(f"{found.name} is not a schedule in the code that was deployed last")
            if stored.paused:
                raise Refused(f"{found.name} is paused: resume it first")
            if stored.is_busy or not tx.schedules.tick_now(stored):
                raise Refused(f"{found.name} has a tick that is not finished: wait for that one")
            tx.actions.add(self._access.operator, "trigger", "", found.id)

    def would_cancel(self, correlation_id: str) -> list[int]:
        """Preview the cancellation of a conversation.

        Args:
            correlation_id: The conversation's id.

        Returns:
            The numbers of the messages that it would withdraw now, oldest first.
        """
        return sorted(
            Cancellation(self._access.store, _OPERATORS_SOURCE, None, correlation_id, None).preview()
        )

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

    def set_limits(
        self,
        subscription: str,
        *,
        concurrency: int | UnsetType | None = UNSET,
        rate: float | UnsetType | None = UNSET,
    ) -> bool:
        """Override either limit or both, across all workers. If one is refused, neither changes.

        Args:
            subscription: The subscription to limit.
            concurrency: How many messages may run at once, from 1 to 10,000. None restores what the code
                declares. By default it stays as it is.
            rate: Messages a second, from 1e-6 to 1e9. None and the default are as for `concurrency`.

        Returns:
            False if the limits were these already.

        Raises:
            Refused: A limit is out of range.
        """
        if concurrency is not UNSET and concurrency is not None and not 1 <= concurrency <= MAX_CONCURRENCY:
            raise Refused(f"concurrency is from 1 to {MAX_CONCURRENCY:,}: to stop a subscription, pause it")
        if rate is not UNSET and rate is not None and not MIN_RATE <= rate <= MAX_RATE:
            raise Refused(f"a rate is from {MIN_RATE:f} to {MAX_RATE:,.0f}: to stop a subscription, pause it")
        changed: dict[str, float | None] = {}
        with self._access.transaction() as tx:
            found = Directory(tx).find(subscription)
            if concurrency is not UNSET and concurrency != found.concurrency_override:
                tx.subscriptions.override_concurrency(found, concurrency)
                changed["concurrency"] = concurrency
            if rate is not UNSET and rate != found.rate_override:
                tx.subscriptions.override_rate(found, rate)
                changed["rate"] = rate
            for verb, value in changed.items():
                tx.actions.add(
                    self._access.operator, verb, f"{value:g}" if value else "as declared", found.id
                )
        return bool(changed)

    def set_concurrency(self, subscription: str, concurrency: int | None) -> None:
        """Override how many messages may run at once, across all workers.

        Args:
            subscription: The subscription to limit.
            concurrency: From 1 to 10,000, or None to restore what the code declares.

        Raises:
            Refused: `concurrency` is out of range.
        """
        self.set_limits(subscription, concurrency=concurrency)

    def set_rate(self, subscription: str, rate: float | None) -> None:
        """Override the rate limit, across all workers.

        Args:
            subscription: The subscription to limit.
            rate: Messages a second, from 1e-6 to 1e9, or None to restore what the code declares.

        Raises:
            Refused: `rate` is out of range.
        """
        self.set_limits(subscription, rate=rate)
