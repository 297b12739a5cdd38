"""Reveals what is hidden of a sensitive message, and records that."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from postroad.core.messages.hidden_errors import Sealed
from postroad.operations.access import Access
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead.selection import REF
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.masking import Body, Masks, readable
from postroad.operations.reports.messages import is_storable
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.messages import StoredMessage
from postroad.stores.admin.subscriptions import NO_HANDLER_ID

_MAX_ERRORS = 100
_MAX_CHOICES = 10


class RevealedError(msgspec.Struct):
    """The full text of a hidden error.

    Attributes:
        subscription: The subscription in which it happened.
        at: When it happened.
        error: Its class and text.
        traceback: Its traceback, with the texts of the errors that led to it.
    """

    subscription: str
    at: datetime
    error: str
    traceback: str | None


class Revealed(msgspec.Struct):
    """What was hidden of a message. It may hold sensitive values.

    Attributes:
        number: The message's place in the log.
        id: The message's id.
        errors: Its hidden errors, and those of the versions that edits replaced, oldest first.
        body: Its body, if that is hidden whole. A body with masked fields stays masked.
    """

    number: int
    id: str
    errors: list[RevealedError]
    body: Body | None


class Secrets:
    """Reveals what is hidden of a message that has sensitive fields. Every call is recorded."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def reveal(self, message: str | int) -> Revealed:
        """Read the full text of a message's hidden errors, and its body if that is hidden whole.

        Args:
            message: The message's id, a dead letter's `ref`, or the message's number as an int.

        Returns:
            What was hidden. The audit log has the action before this returns.

        Raises:
            NotFound: There is no such message.
            Refused: Nothing of it is hidden, it has been erased, or several messages have that id.
        """
        with self._access.transaction() as tx:
            stored, masks, directory = _find(tx, message), Masks(tx), Directory(tx)
            if stored.erased_at is not None:
                raise Refused(f"{stored.id!r} has been erased, so there is nothing to reveal")
            found = sorted(_hidden_errors(tx, masks, stored), key=lambda each: each[1])
            content, body = stored.body, None
            if content is not None and masks.content(content, stored.type, stored.channel) is None:
                body = readable(content, stored.content_type)
            if not found and body is None:
                raise Refused(
                    f"{stored.id!r} has no hidden error or body. For its masked fields, "
                    "use `postroad dead export --reveal`"
                )
            takers = [id for id, *_ in found] or [
                each.subscription for each in tx.queues.deliveries([stored.number])
            ]
            what = " and ".join(["errors"] * bool(found) + ["body"] * bool(body))
            action = LetterAction(self._access.operator, "reveal", what)
            action.record(tx, takers[-1] if takers else NO_HANDLER_ID, [stored.number])
        errors = [RevealedError(directory.name(id), to_datetime(at), *texts) for id, at, texts in found]
        return Revealed(stored.number, stored.id, errors, body)


def _find(reader: AdminReader, message: str | int) -> StoredMessage:
    if isinstance(message, int):
        numbers = [message] if 0 < message < 2**62 else []
    elif ref := REF.fullmatch(message):
        numbers = [int(ref[1])]
    else:
        numbers = reader.messages.with_id(message, _MAX_CHOICES) if is_storable(message) else []
        # An edit keeps the id, and its errors include those of the versions before it.
        replaced = {each.original for each in reader.actions.on_messages(numbers)} if numbers else set()
        numbers = [each for each in numbers if each not in replaced]
    if len(numbers) > 1:
        choices = ", ".join(f"{each.number} ({each.channel})" for each in reader.messages.summaries(numbers))
        raise Refused(f"several messages have the id {message!r}: give the number of one of {choices}")
    if not numbers or (stored := reader.messages.get(numbers[0])) is None:
        raise NotFound(f"there is no message {message!r}: it may be past its retention")
    return stored


def _hidden_errors(
    reader: AdminReader, masks: Masks, message: StoredMessage
) -> Iterator[tuple[int, float, tuple[str, str | None]]]:
    """Each with its subscription's id, its time, its text and its traceback."""

    def is_hidden(text: str | None) -> bool:
        return text is not None and masks.error(text, message.type, message.channel) != text

    versions = [message.number]
    for number in versions:
        versions += [each.original for each in reader.actions.on_messages([number]) if each.original]
    failures = reader.messages.failures(versions, _MAX_ERRORS)
    for each in failures:
        if sealed := Sealed.decode(each.traceback):
            yield each.subscription, each.at, (sealed.error, sealed.traceback)
        elif is_hidden(each.error) or is_hidden(each.traceback):
            yield each.subscription, each.at, (each.error, each.traceback)
    # A letter that was imported, or was dead on arrival, has an error without any attempt.
    attempted = {(each.subscription, each.error) for each in failures}
    for delivery in reader.queues.deliveries([message.number]):
        error = delivery.error
        if error and is_hidden(error) and (delivery.subscription, error) not in attempted:
            yield delivery.subscription, delivery.died_at or message.accepted_at, (error, None)
