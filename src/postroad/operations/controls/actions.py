"""The audit log. An action is recorded in the same transaction as the change that it makes."""

from datetime import datetime

import msgspec

from postroad.operations.directory import Directory
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.access import AdminReader, AdminTransaction
from postroad.stores.admin.actions import StoredAction


class ActedOn(msgspec.Struct):
    """A message that an action applied to.

    Attributes:
        number: Its place in the log.
        id: Its id.
        channel: Its channel.
        key: Its ordering key.
        subscription: The subscription in which it was acted on.
    """

    number: int
    id: str
    channel: str
    key: str | None
    subscription: str


class Action(msgspec.Struct):
    """An entry in the audit log.

    Attributes:
        number: Its place in the audit log.
        at: When it was taken.
        operator: Who took it.
        verb: What was done, such as `retry` or `pause`.
        subscription: The subscription that it applied to, if there was exactly one.
        detail: Its arguments, as text.
        letters: How many dead letters or other messages it applied to.
        original: In a message's history, the number of the message that an edit replaced.
        message: In a message's history, the number of that message.
        messages: The first of the messages that it applied to, as long as they are in the log.
    """

    number: int
    at: datetime
    operator: str
    verb: str
    subscription: str | None
    detail: str
    letters: int
    original: int | None
    message: int | None
    messages: list[ActedOn] = []

    @property
    def remark(self) -> str:
        """The `detail`, unless it only repeats the ids of `messages`."""
        return "" if self.detail == " ".join(each.id for each in self.messages) else self.detail


def describe_action(directory: Directory, stored: StoredAction) -> Action:
    return Action(
        number=stored.id,
        at=to_datetime(stored.at),
        operator=stored.operator,
        verb=stored.verb,
        subscription=None if stored.subscription is None else directory.name(stored.subscription),
        detail=stored.detail,
        letters=stored.letters,
        original=stored.original,
        message=stored.message,
    )


def read_actions(reader: AdminReader, before: int | None, limit: int, messages: int) -> list[Action]:
    """Newest first, each with up to `messages` of its messages."""
    directory, actions = Directory(reader), []
    for stored in reader.actions.recent(limit, before):
        actions.append(action := describe_action(directory, stored))
        parts = reader.actions.parts(stored.id, messages) if stored.letters else []
        numbers = [each.message or 0 for each in parts]
        found = {each.number: each for each in reader.messages.summaries(numbers)} if parts else {}
        action.messages = [
            ActedOn(each.number, each.id, each.channel, each.key, directory.name(part.subscription or 0))
            for part in parts
            if (each := found.get(part.message or 0))
        ]
    return actions


class LetterAction:
    """An action on dead letters, which may span transactions. It is recorded once it affects a letter."""

    def __init__(self, operator: str, verb: str, detail: str) -> None:
        self._description = operator, verb, detail
        self._id: int | None = None

    def record(
        self, tx: AdminTransaction, subscription: int, messages: list[int], original: int | None = None
    ) -> None:
        if messages:
            self._id = self._id or tx.actions.add(*self._description)
            tx.actions.add_letters(self._id, subscription, messages, original)
