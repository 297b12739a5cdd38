"""The audit log of operators' actions."""

import msgspec

from postroad.core.limits import storable
from postroad.stores.admin.query_group import AFTER_ALL, QueryGroup
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)


class StoredAction(msgspec.Struct):
    id: int
    at: float
    operator: str
    verb: str
    subscription: int | None
    detail: str
    letters: int
    original: int | None  # for an edit, the number of the message that was replaced
    message: int | None  # set on the entries in a message's history


class ActionReader(QueryGroup):
    def recent(self, limit: int, before: int | None) -> list[StoredAction]:
        """One entry for each action, newest first."""
        return self._records(StoredAction, QUERIES.recent, limit=limit, before=before or AFTER_ALL)

    def on_messages(self, messages: list[int]) -> list[StoredAction]:
        """The entries in these messages' histories, oldest first."""
        return self._records(StoredAction, QUERIES.on_messages, messages=messages)

    def details_containing(self, text: str) -> dict[int, str]:
        """By the action's id."""
        return self._mapping(QUERIES.details_like, like=f"%{text}%")

    def parts(self, action: int, limit: int, after: int = 0) -> list[StoredAction]:
        """An action's entries in the histories of its messages, for those that are still in the log."""
        return self._records(StoredAction, QUERIES.parts, parent=action, limit=limit, after=after)

    def edit_of(self, message: int, subscription: int) -> int | None:
        """The message that took this one's place."""
        return next(iter(self._column(QUERIES.edit_of, message=message, subscription=subscription)), None)


class ActionWriter(ActionReader):
    def add(self, operator: str, verb: str, detail: str, subscription: int | None = None) -> int:
        """Record an action, and return its id."""
        texts = {"operator": storable(operator), "verb": verb, "detail": storable(detail)}
        return int(self._sql(QUERIES.add, subscription=subscription, **texts)[0][0])

    def set_detail(self, action: int, detail: str) -> None:
        self._sql(QUERIES.set_detail, id=action, detail=storable(detail))

    def add_letters(self, action: int, subscription: int, messages: list[int], original: int | None) -> None:
        """Count these dead letters towards an action, and put the action in the history of each."""
        self._sql(QUERIES.count_letters, id=action, letters=len(messages))
        self._sql(
            QUERIES.add_to_history, id=action, subscription=subscription, messages=messages, original=original
        )
