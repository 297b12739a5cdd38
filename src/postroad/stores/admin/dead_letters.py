"""Dead letters. Every change applies only to a letter that is still dead, so it happens at most once."""

import msgspec

from postroad.core.limits import storable
from postroad.core.messages.alerts import dead_letter_ref
from postroad.core.messages.delivery import Outcome, Reason
from postroad.stores.admin.query_group import AFTER_ALL, QueryGroup
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


class StoredLetter(msgspec.Struct, frozen=True, order=True, gc=False, array_like=True):
    """Letters sort in queue order. The letters of one event have the same position in every subscription."""

    position: int
    tiebreak: int  # for delayed messages, which may share a position
    subscription: int
    message: int
    reason: Reason
    error: str
    attempts: int
    key: str | None
    died_at: float
    holds: bool  # whether it blocks the later messages of its key

    @property
    def ref(self) -> str:
        return dead_letter_ref(self.message, self.subscription)


class DiscardedLetter(msgspec.Struct):
    message: int
    subscription: int
    reason: Reason
    attempts: int
    recipients: int  # how many subscriptions got the message
    error: str

    @property
    def ref(self) -> str:
        return dead_letter_ref(self.message, self.subscription)


class DeadLetterReader(QueryGroup):
    def _letters(self, query: str, /, **parameters: object) -> list[StoredLetter]:
        rows = self._sql(query, **parameters)
        return [msgspec.convert(list(row), StoredLetter, strict=False) for row in rows]

    def reasons(self, subscription: int) -> list[str]:
        """The reasons for which a subscription has dead letters."""
        return self._distinct(QUERIES.next_reason, id=subscription)

    def page(
        self,
        subscription: int,
        reason: str,
        limit: int,
        *,
        newest_first: bool,
        past: tuple[int, int] | None = None,
    ) -> list[StoredLetter]:
        """The next letters past a position and tiebreak, or the first ones."""
        query, start = (QUERIES.newest, AFTER_ALL) if newest_first else (QUERIES.oldest, 0)
        position, tiebreak = past or (start, 0)
        return self._letters(
            query, id=subscription, reason=reason, position=position, tiebreak=tiebreak, limit=limit
        )

    def of_messages(self, messages: list[int]) -> list[StoredLetter]:
        return self._letters(QUERIES.of_messages, messages=messages)

    def discarded(self, messages: list[int]) -> list[DiscardedLetter]:
        return self._records(DiscardedLetter, QUERIES.discarded, messages=messages)


class DeadLetterWriter(DeadLetterReader):
    def retry(self, subscription: int, messages: list[int]) -> list[int]:
        """Queue the letters again with all their attempts. Returns the messages that were still dead."""
        self._keep_errors(subscription, messages)
        keys = self._mapping(QUERIES.retry, subscription=subscription, messages=messages)
        record_changes(self._sql, subscription, keys.items())
        return list(keys)

    def discard(self, subscription: int, messages: list[int]) -> list[int]:
        """Keep only what restoring them takes. Returns the messages that were still dead."""
        self._keep_errors(subscription, messages)
        rows = self._sql(QUERIES.discard, subscription=subscription, messages=messages)
        record_changes(self._sql, subscription, [(message, key) for message, key, *_ in rows])
        alike: dict[tuple[str, int, int], list[int]] = {}
        for message, _, reason, attempts, recipients in rows:
            alike.setdefault((reason, attempts, recipients), []).append(message)
        for details, some in alike.items():
            self._record_outcome(subscription, some, "discarded", *details)
        return [message for message, *_ in rows]

    def _keep_errors(self, subscription: int, messages: list[int]) -> None:
        """A letter that died without a run has no failure, and its error would be lost with its state."""
        self._sql(QUERIES.keep_errors, subscription=subscription, messages=messages)

    def take_back(self, subscription: int, messages: list[int]) -> dict[int, int]:
        """Return the letters that died in a detour's filter to their own subscriptions, by message."""
        rows = self._sql(QUERIES.take_back, subscription=subscription, messages=messages)
        record_changes(self._sql, subscription, [(message, key) for message, key, _ in rows])
        for message, _, owner in rows:
            self._sql(QUERIES.move_failures, message=message, subscription=subscription, owner=owner)
        return {message: owner for message, _, owner in rows}

    def forget_discard(self, message: int, subscription: int) -> bool:
        """Returns whether the letter was still discarded, so that only one operator can restore it."""
        return bool(self._sql(QUERIES.forget_discard, message=message, subscription=subscription))

    def _record_outcome(
        self,
        subscription: int,
        messages: list[int],
        outcome: Outcome,
        reason: str = "",
        attempts: int = 0,
        recipients: int = 1,
    ) -> None:
        details = {
            "outcome": outcome,
            "reason": reason or None,
            "attempts": attempts,
            "recipients": recipients,
        }
        self._sql(QUERIES.record_outcome, subscription=subscription, messages=messages, **details)

    def replace_message(self, letter: StoredLetter, message: int, size: int, key: str | None) -> bool:
        """Put another message in a letter's place in the queue. Returns whether the letter was still dead."""
        old = {"old_message": letter.message, "subscription": letter.subscription}
        holds = letter.holds and bool(key)
        if not self._sql(QUERIES.replace_message, message=message, size=size, key=key, holds=holds, **old):
            return False
        self._record_outcome(letter.subscription, [letter.message], "superseded")
        if key != letter.key:
            record_changes(self._sql, letter.subscription, [(letter.message, letter.key)])
        return True

    def add(
        self,
        message: int,
        subscription: int,
        *,
        rekeys: bool,
        reason: Reason,
        error: str,
        attempts: int,
        died_at: float,
        recipients: int = 1,
    ) -> None:
        """Make a message a dead letter. A subscription that `rekeys` works out the key itself."""
        death = {"reason": reason, "error": storable(error), "attempts": attempts, "died_at": died_at}
        self._sql(
            QUERIES.add,
            message=message,
            subscription=subscription,
            rekeys=rekeys,
            recipients=recipients,
            **death,
        )
