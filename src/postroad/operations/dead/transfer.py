"""Dead letters out as JSON Lines, and in again: edited, restored after a discard, or into another store."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import is_json
from postroad.core.messages.sensitive import masked, masked_json
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import Kind
from postroad.core.runs.delivery import Reason
from postroad.core.serialization.canonical import same_content
from postroad.operations.access import NO_HANDLER, Access, NotFound, Refused, moment
from postroad.operations.controls.actions import Recording
from postroad.operations.dead import selection
from postroad.operations.dead.editing import Editor, original_scope
from postroad.operations.dead.selection import Row, Scan, Selection
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

_STEP = 20  # bodies may be large

Fate = Literal["added", "edited", "unchanged", "finished"]


class Line(msgspec.Struct, kw_only=True, omit_defaults=True):
    id: str
    subscription: str  # as `bus/name`
    reason: Reason
    error: str
    attempts: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    died_at: datetime
    channel: str
    type: str
    kind: Kind
    source: str
    scope: str  # with channel and id, its identity
    version: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    key: str | None = None
    correlation_id: str | None = None
    causation_id: str | None = None
    content_type: str | None = None
    headers: dict[str, str | int | bool] = {}
    masked: bool = False  # so it cannot stand in for the letter, only edit it
    body: msgspec.Raw = msgspec.Raw()
    body_base64: bytes | None = None  # for a body that is not JSON


class Imported(msgspec.Struct):
    added: int = 0
    edited: int = 0
    unchanged: int = 0
    finished: int = 0  # retried or edited since the export, and so left alone
    problems: list[str] = []


class Transfer:
    def __init__(self, access: Access) -> None:
        self._access = access

    def export(self, selection: Selection, reveal: bool = False) -> Iterator[Line]:
        """Oldest first. Sensitive fields are masked, unless `reveal`."""
        scan = Scan(self._access, selection)
        with self._access.writing() as sql:
            detail = f"{selection}{', with sensitive fields' if reveal else ''}"
            Recording(self._access.operator, "export", detail).write(sql)
        rows = (row for step in scan.steps() for row in step)
        while step := list(islice(rows, _STEP)):
            with self._access.reading() as sql:
                editor = Editor(self._access, sql)
                lines = [_line(editor, row, reveal) for row in step]
            yield from lines

    def import_lines(self, lines: Iterable[bytes]) -> Imported:
        """Letters come in dead, to be retried. The same lines again change nothing."""
        report = Imported()
        recordings = {
            verb: Recording(self._access.operator, verb, "from a file")
            for verb in ("import", "restore", "edit")
        }
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        while step := list(islice(numbered, _STEP)):
            with self._access.writing() as sql:
                editor = Editor(self._access, sql)
                for number, text in step:
                    try:
                        fate = _take(sql, editor, _parsed(text), recordings)
                        setattr(report, fate, getattr(report, fate) + 1)
                    except (InvalidMessage, Refused, _Unknown) as error:
                        report.problems.append(f"line {number}: {error}")
        return report


class _Unknown(NotFound):
    """A line names a subscription that this store lacks."""


def _line(editor: Editor, row: Row, reveal: bool) -> Line:
    log, stored = editor.log, editor.stored(row.message)
    [(source, correlation_id, causation_id, headers)] = log.sql(QUERIES.exported, seq=row.message)
    names = set() if reveal else log.masks.names(stored.type, stored.channel)
    subscription = log.directory.by_id.get(row.subscription)
    fields = stored._asdict()
    body = masked_json(fields.pop("body") or b"", names) if names else fields.pop("body")
    line = Line(
        **fields,
        subscription=subscription.full_name if subscription else NO_HANDLER,
        reason=msgspec.convert(row.reason, Reason),
        error=log.masks.error(row.error, row.message, stored.type, stored.channel),
        attempts=row.attempts,
        died_at=moment(row.died_at),
        source=source,
        correlation_id=correlation_id,
        causation_id=causation_id,
        headers=masked(msgspec.json.decode(headers or "{}"), names),
        masked=bool(names),
        body_base64=body,
    )
    if body and (names or is_json(stored.content_type)):
        with suppress(ValueError, RecursionError):
            line.body, line.body_base64 = msgspec.Raw(msgspec.json.format(body.decode(), indent=-1)), None
    return line


def _parsed(text: bytes) -> Line:
    try:
        line = msgspec.json.decode(text.decode("utf-8-sig"), type=Line)
    except (ValueError, RecursionError) as error:
        raise InvalidMessage(f"not a line of `postroad dead export`: {error}") from None
    check_channel(line.channel)
    for name in "id", "type", "key", "correlation_id", "causation_id", "content_type":
        if (value := getattr(line, name)) is not None:
            limits.check_text(name, value)
    limits.check_text("source", line.source, limits.MAX_SOURCE)
    limits.check_text("scope", line.scope or "-", 2 * limits.MAX_SOURCE)
    return line


def _take(sql: Session, editor: Editor, line: Line, recordings: dict[str, Recording]) -> Fate:
    try:
        [id] = editor.log.directory.ids(line.subscription)
    except NotFound as error:
        raise _Unknown(error) from None
    body = bytes(line.body) or line.body_base64
    number = editor.with_identity(line.id, line.channel, line.scope) or editor.with_identity(
        line.id, line.channel, original_scope(line.scope)
    )
    if number is None:
        number = _insert_message(sql, editor, line, body)
        _insert_letter(sql, editor, line, number, id, recordings["import"])
        return "added"

    stored = editor.stored(number)
    is_same = (line.masked and body is None) or same_content(
        body and editor.unmasked(body, stored), stored.body
    )
    states = [state for (state,) in sql(QUERIES.state, seq=number, subscription=id)]
    fate: Fate = "unchanged"
    if not states and (verb := _right_to_return(sql, number, id)):
        _insert_letter(sql, editor, line, number, id, recordings[verb])
        fate = "added"
    elif states != ["dead"]:
        return "finished"
    if is_same:
        return fate
    rows = [Row(*row) for row in sql(selection.QUERIES.of_messages, messages=[number]) if row[1] == id]
    if not rows:
        return "finished"
    editor.edit(rows[0], body or b"", recordings["edit"])
    return "edited"


def _right_to_return(sql: Session, number: int, id: int) -> str | None:
    """A message that is in the log may have had its effect, unless the record says otherwise."""
    if sql(QUERIES.was_edited, seq=number, subscription=id):
        return None
    history = sql(QUERIES.history, seq=number)
    if own := [verb for subscription, verb in history if subscription == id]:
        return "restore" if own[-1] == "discard" else None
    return "import" if history and history[0][1] == "import" else None


def _insert_message(sql: Session, editor: Editor, line: Line, body: bytes | None) -> int:
    if line.masked:
        raise Refused(
            "its sensitive fields are masked, and this store lacks the original: export with --reveal"
        )
    limits.check_size(body or b"")
    headers = limits.encode_headers(line.headers) if line.headers else None
    values = msgspec.structs.asdict(line) | {
        "body": body,
        "headers": headers,
        "scope": original_scope(line.scope),
    }
    number = editor.next_number()
    sql(QUERIES.insert_message, seq=number, **values)
    return number


def _insert_letter(
    sql: Session, editor: Editor, line: Line, number: int, id: int, recording: Recording
) -> None:
    subscription = editor.log.directory.by_id.get(id)
    sql(
        QUERIES.insert_letter,
        seq=number,
        subscription=id,
        attempts=line.attempts,
        sorts=bool(subscription and subscription.declaration.sorts),
        reason=line.reason,
        error=limits.storable(line.error),
        died_at=line.died_at.timestamp(),
    )
    recording.touch(sql, id, [number])
