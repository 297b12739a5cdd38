"""Exports dead letters as JSON Lines. An import edits or restores them, or fills another store."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, Literal

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.delivery import Reason
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.scheduling import checked_priority
from postroad.core.messages.sensitive import masked, masked_json
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import Kind
from postroad.core.serialization.canonical import same_content
from postroad.core.serialization.content_types import is_json
from postroad.operations.access import Access
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead.editing import Editor
from postroad.operations.dead.selection import Scan, Selection
from postroad.operations.directory import NO_HANDLER
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.messages import MessageView
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.dead_letters import StoredLetter
from postroad.stores.admin.messages import StoredMessage, original_scope

_BATCH_SIZE = 20  # small, because bodies may be large


class ExportedLetter(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A dead letter with its message. Encoded with `msgspec.json.encode`, it is one line of an export.

    Attributes:
        id: The message's id.
        subscription: The subscription as `bus/name`, or `NO_HANDLER`.
        reason: Why it died.
        error: The last error, with sensitive values masked.
        attempts: How many attempts failed.
        died_at: When it became a dead letter.
        channel: The message's channel.
        type: Its type's name.
        kind: Whether it is a command, an event or a document.
        source: The bus or outside system that sent it.
        scope: Together with `channel` and `id`, this identifies the message.
        version: Its type's version.
        key: Its ordering key.
        tenant: Its tenant.
        priority: Its priority.
        correlation_id: The id of the conversation that it belongs to.
        causation_id: The id of the message that caused it.
        content_type: The body's media type.
        headers: The headers.
        masked: Whether sensitive fields are masked. Such a line can only be imported where its message is.
        body: The body, if it is JSON.
        body_base64: The body, if it is not JSON.
    """

    id: str
    subscription: str
    reason: Reason
    error: str
    attempts: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    died_at: datetime
    channel: str
    type: str
    kind: Kind
    source: str
    scope: str
    version: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    key: str | None = None
    tenant: str | None = None
    priority: int = 0
    correlation_id: str | None = None
    causation_id: str | None = None
    content_type: str | None = None
    headers: dict[str, str | int | bool] = {}
    masked: bool = False
    body: msgspec.Raw = msgspec.Raw()
    body_base64: bytes | None = None


class Imported(msgspec.Struct):
    """The result of an import.

    Attributes:
        added: Letters that were new to the store, or were restored after a discard.
        edited: Letters whose body changed.
        unchanged: Letters that were already there with the same body.
        finished: Letters that were left alone, because they have been retried or edited since the export.
        problems: A sentence for each line that was refused.
    """

    added: int = 0
    edited: int = 0
    unchanged: int = 0
    finished: int = 0
    problems: list[str] = []


class Transfer:
    """Exports and imports dead letters."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def export(self, selection: Selection, reveal: bool = False) -> Iterator[ExportedLetter]:
        """Read dead letters with their messages. The export is recorded in the audit log.

        Args:
            selection: Which letters.
            reveal: Include the values of sensitive fields, which an import into another store needs.

        Returns:
            The letters, oldest first.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous.
        """
        scan = Scan(self._access, selection)
        with self._access.transaction() as tx:
            detail = f"{selection}{', with sensitive fields' if reveal else ''}"
            tx.actions.add(self._access.operator, "export", detail)
        letters = chain.from_iterable(scan.batches())
        while batch := list(islice(letters, _BATCH_SIZE)):
            with self._access.reader() as reader:
                view = MessageView(reader)
                exported = [
                    _export(view, letter, message, reveal)
                    for letter in batch
                    if (message := reader.messages.get(letter.message)) and message.erased_at is None
                ]
            yield from exported

    def import_lines(self, lines: Iterable[bytes]) -> Imported:
        """Add, restore or edit dead letters from an export. Importing the same lines again changes nothing.

        Args:
            lines: The lines of an export. The letters stay dead until they are retried.

        Returns:
            What became of the lines. An invalid line is listed in `problems`, and does not stop the import.

        Raises:
            NotFound: Another operator acted on a letter while it was being edited.
        """
        report = Imported()
        actions = {
            verb: LetterAction(self._access.operator, verb, "from a file")
            for verb in ("import", "restore", "edit")
        }
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        while batch := list(islice(numbered, _BATCH_SIZE)):
            with self._access.transaction() as tx:
                tx.erasure.keep_out()
                editor = Editor(tx)
                for number, text in batch:
                    try:
                        outcome = _import(editor, _parse(text), actions)
                        setattr(report, outcome, getattr(report, outcome) + 1)
                    except (InvalidMessage, Refused) as error:
                        report.problems.append(f"line {number}: {error}")
        return report


def _export(view: MessageView, letter: StoredLetter, message: StoredMessage, reveal: bool) -> ExportedLetter:
    sensitive = set() if reveal else view.masks.names(message.type, message.channel)
    subscription = view.directory.by_id.get(letter.subscription)
    body = masked_json(message.body or b"", sensitive) if sensitive else message.body
    line = ExportedLetter(
        id=message.id,
        subscription=subscription.full_name if subscription else NO_HANDLER,
        reason=letter.reason,
        error=view.masks.error(letter.error, letter.message, message.type, message.channel),
        attempts=letter.attempts,
        died_at=to_datetime(letter.died_at),
        channel=message.channel,
        type=message.type,
        kind=message.kind,
        source=message.source,
        scope=message.scope,
        version=message.version,
        key=message.key,
        tenant=message.tenant,
        priority=message.priority,
        correlation_id=message.correlation_id,
        causation_id=message.causation_id,
        content_type=message.content_type,
        headers=masked(message.headers, sensitive),
        masked=bool(sensitive),
        body_base64=body,
    )
    if body and (sensitive or is_json(message.content_type)):
        with suppress(ValueError, RecursionError):
            line.body, line.body_base64 = msgspec.Raw(msgspec.json.format(body.decode(), indent=-1)), None
    return line


def _parse(text: bytes) -> ExportedLetter:
    try:
        line = msgspec.json.decode(text.decode("utf-8-sig"), type=ExportedLetter)
    except (ValueError, RecursionError) as error:
        raise InvalidMessage(f"not a line of `postroad dead export`: {error}") from None
    check_channel(line.channel)
    for name in "id", "type", "key", "tenant", "correlation_id", "causation_id", "content_type":
        if (value := getattr(line, name)) is not None:
            limits.check_text(name, value)
    checked_priority(line.priority)
    limits.check_text("source", line.source, limits.MAX_SOURCE)
    limits.check_text("scope", line.scope or "-", 2 * limits.MAX_SOURCE)
    return line


def _import(
    editor: Editor, line: ExportedLetter, actions: dict[str, LetterAction]
) -> Literal["added", "edited", "unchanged", "finished"]:
    try:
        [id] = editor.directory.ids(line.subscription)
    except NotFound as error:
        raise Refused(str(error)) from None
    tx, body = editor.tx, bytes(line.body) or line.body_base64
    number = tx.messages.with_identity(line.id, line.channel, line.scope) or tx.messages.with_identity(
        line.id, line.channel, original_scope(line.scope)
    )
    if number is None:
        _add_letter(editor, line, tx.messages.add(_message(line, body)), id, actions["import"])
        return "added"

    stored = editor.message(number)
    is_same = (line.masked and body is None) or same_content(
        body and editor.unmasked(body, stored), stored.body
    )
    states = [each.state for each in tx.queues.deliveries([number]) if each.subscription == id]
    if not states and (verb := _verb_to_add_again(tx, number, id)):
        _add_letter(editor, line, number, id, actions[verb])
    elif states != ["dead"]:
        return "finished"
    if is_same:
        return "unchanged" if states else "added"
    letters = [each for each in tx.dead_letters.of_messages([number]) if each.subscription == id]
    if not letters:
        return "finished"
    editor.edit(letters[0], body or b"", actions["edit"])
    return "edited"


def _verb_to_add_again(tx: AdminTransaction, number: int, subscription: int) -> str | None:
    """A message in the log may have been handled. It is added again only if the audit log shows otherwise."""
    if tx.actions.was_edited(number, subscription):
        return None
    history = tx.actions.on_messages([number])
    if own := [action.verb for action in history if action.subscription == subscription]:
        return "restore" if own[-1] == "discard" else None
    return "import" if history and history[0].verb == "import" else None


def _message(line: ExportedLetter, body: bytes | None) -> Outgoing:
    if line.masked:
        raise Refused(
            "its sensitive fields are masked, and this store lacks the original: export with --reveal"
        )
    limits.check_size(body or b"")
    return Outgoing(
        id=line.id,
        channel=line.channel,
        type=line.type,
        kind=line.kind,
        source=line.source,
        scope=original_scope(line.scope),
        key=line.key,
        tenant=line.tenant,
        priority=line.priority,
        version=line.version,
        body=body,
        content_type=line.content_type,
        headers=limits.encode_headers(line.headers) if line.headers else None,
        correlation_id=line.correlation_id,
        causation_id=line.causation_id,
    )


def _add_letter(
    editor: Editor, line: ExportedLetter, number: int, subscription: int, action: LetterAction
) -> None:
    editor.tx.dead_letters.add(
        number,
        subscription,
        rekeys=editor.directory.rekeys(subscription),
        reason=line.reason,
        error=line.error,
        attempts=line.attempts,
        died_at=line.died_at.timestamp(),
    )
    action.record(editor.tx, subscription, [number])
