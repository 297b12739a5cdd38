"""Turns a partner's file into messages, and its errors into dead letters."""

import errno
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage, describe
from postroad.core.messages.envelope import Headers
from postroad.core.messages.hidden_errors import safe_problem
from postroad.core.messages.outgoing import ANY_SOURCE, Outgoing, add_headers, prepare
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import message_type
from postroad.endpoints.files import File, digest_of
from postroad.formats import ReadSettings, Record, UnreadableFile
from postroad.formats.records import Settings
from postroad.sending import spool
from postroad.sending.file_messages import FileMessages
from postroad.sending.intake import Intake, WorkerStopping
from postroad.telemetry.logs import log

MAX_WHOLE = 12_000_000  # In base64, this still fits in a message body.

_LISTED_CHARACTERS = limits.MAX_ERROR_TEXT - 2000  # of the list of a refused file's bad rows
_DISK_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EMFILE, errno.ETIMEDOUT)


class Destination:
    """The type and the channel that a source's files go to, and how they are read."""

    def __init__(self, source: str, message: type, to: str | None, settings: ReadSettings) -> None:
        if unknown := settings.keys() - ReadSettings.__annotations__.keys():
            known = ", ".join(ReadSettings.__annotations__)
            raise DeclarationError(f"{source}: {min(unknown)}= is none of its options, nor one of {known}")
        try:
            self.declared = message_type(message)
            self.channel = check_channel(to or self.declared.name)
            Settings(**settings)
        except (InvalidMessage, TypeError) as error:
            raise DeclarationError(f"{source}: {error}") from None
        self.settings = settings

    def dead_letter(self, bus: str, id: str, error: str, body: bytes | None, number: int = 0) -> Outgoing:
        """Its id is not that of a record, so the corrected record is no duplicate."""
        declared = self.declared
        return Outgoing(
            id=f"{id}-invalid-{digest_of(number, error)[:16]}",
            channel=self.channel,
            type=declared.name,
            kind=declared.kind,
            source=bus,
            scope=bus,
            key=None,
            version=declared.version,
            body=body,
            content_type=None,
            local=True,
            invalid=limits.storable(error),
        )

    def check(self, messages: Iterable[Outgoing], checked: IO[bytes], intake: Intake) -> str | None:
        """Spool all the messages to `checked`, or return why none of them may be sent."""

        def until_stopped() -> Iterator[Outgoing]:
            for message in messages:
                if intake.stop.is_set():
                    raise WorkerStopping
                yield message

        try:
            spool.fill(checked, until_stopped())
        except BaseException as error:  # `translate` is user code, and may raise anything.
            if isinstance(error, WorkerStopping) or (
                isinstance(error, OSError) and error.errno in _DISK_ERRORS
            ):
                raise
            if isinstance(error, _BadRows):
                return str(error)
            reason = str(error) if isinstance(error, InvalidMessage) else describe(error)
            return safe_problem(reason, self.declared.sensitive) if self.declared.sensitive else reason
        return None


class _BadRows(InvalidMessage):
    """Its text has no sensitive value."""


class ArrivedFile:
    """`origin` tells the file from another of the same name and content. `headers` go on each message."""

    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        destination: Destination,
        intake: Intake,
        origin: tuple[object, ...] = (),
        headers: Headers | None = None,
    ) -> None:
        self._stream = stream
        self.name = limits.storable(name)
        self._destination = destination
        self._bus, self._hooks = intake.app.name, intake.app.send_hooks
        self._headers = headers or {}
        self._records = FileMessages(
            stream, destination.channel, [destination.declared], self._bus, name=name, **destination.settings
        )
        # The name is included because Monday's and Tuesday's orders may be identical.
        self.digest = digest_of(name, self._records.digest(), *origin)

    def messages(self, **fields: object) -> Iterator[Outgoing]:
        """Raises `InvalidMessage` if the file is refused. `fields` are for a message that is a whole file."""
        is_whole = issubclass(self._destination.declared.cls, File)
        messages = self._whole(fields) if is_whole else self._each_record()
        return map(self._with_headers, messages) if self._headers or self._hooks else messages

    def refused(self, why: str) -> Outgoing:
        """It has no body, so that a retry cannot send a part of the file. The archive has all of it."""
        return self._destination.dead_letter(
            self._bus, self.digest, f"{self.name} is refused whole: {why}", None
        )

    def _each_record(self) -> Iterator[Outgoing]:
        records, listed, room = self._records, [], _LISTED_CHARACTERS
        for each in records.each(self.digest):
            if isinstance(each, Record):
                problem = f"{each.place}: {each.problem}"
                if room > 0:
                    listed.append(problem[:500])
                    room -= len(listed[-1])
                if not records.has_derived_ids:
                    body = each.raw and each.raw[: limits.MAX_BODY]
                    error = f"{self.name}, {problem}"
                    yield self._destination.dead_letter(self._bus, self.digest, error, body, records.bad)
            elif not (listed and records.has_derived_ids):
                yield each
        has_own_ids = self._destination.declared.id_fields or (records.good and not records.has_derived_ids)
        if listed and not has_own_ids:
            more = [f"and {records.bad - len(listed):,} more"] if records.bad > len(listed) else []
            count = f"{records.bad:,} of its {records.bad + records.good:,} records cannot be read"
            raise _BadRows(
                "\n".join([f"{count}, so none was sent. Correct it and send it again", *listed, *more])
            )

    def _whole(self, fields: dict[str, object]) -> Iterator[Outgoing]:
        content = self._stream.read(MAX_WHOLE + 1)
        if len(content) > MAX_WHOLE:
            raise UnreadableFile("one message holds a file of up to 12 MB: split it, or read it as records")
        message = self._destination.declared.cls(name=self.name, content=content, **fields)
        outgoing = prepare(message, self._bus, {"to": self._destination.channel})
        if outgoing.scope != ANY_SOURCE:
            outgoing.id = self.digest
        yield outgoing

    def _with_headers(self, message: Outgoing) -> Outgoing:
        add_headers(message, self._headers)
        if self._hooks:
            try:
                self._hooks.override(message)
            except Exception as error:  # Its text may quote a sensitive value.
                raise UnreadableFile(
                    f"an on_send hook raised {type(error).__name__}: fix it, and send the file again"
                ) from None
        return message


@dataclass
class Sent:
    messages: int = 0
    duplicates: int = 0
    conflicts: int = 0
    invalid: int = 0

    def log(self, source: str, origin: str) -> None:
        """A file that adds nothing may be meant as new data, so that is a warning."""
        if self.duplicates or self.conflicts:
            counts = self.messages, self.duplicates, self.conflicts
            log.warning(
                "%s: read %d message(s), %d of them duplicates and %d conflicts, from %s",
                source,
                *counts,
                origin,
            )
        else:
            log.info("%s: read %d message(s) from %s", source, self.messages, origin)
        if self.invalid:
            log.error(
                "%s: %d record(s) of %s are invalid, and are dead letters", source, self.invalid, origin
            )


def send_checked(
    checked: IO[bytes], intake: Intake, stored: int = 0, on_progress: Callable[[int], None] | None = None
) -> Sent:
    """Send the spooled messages, of which the first `stored` are known to be stored."""
    sent = Sent()
    for chunk in spool.chunks(checked):
        sent.messages += len(chunk)
        sent.invalid += sum(bool(each.invalid) for each in chunk)
        if sent.messages > stored:
            if intake.stop.is_set():
                raise WorkerStopping
            intake.set_problem(None)
            accepted = intake.accept_with_retry(chunk)
            sent.duplicates += len(accepted.repeats)
            sent.conflicts += len(accepted.conflicts)
            if on_progress:
                on_progress(sent.messages)
    return sent
