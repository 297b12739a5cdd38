"""Turns a file from a folder into messages, and its errors into dead letters."""

from collections.abc import Iterator
from typing import IO

from postroad.core import limits
from postroad.core.messages.outgoing import ANY_SOURCE, Outgoing, prepare
from postroad.core.messages.types import MessageType
from postroad.endpoints.folders.files import File, digest_of
from postroad.formats import ReadSettings, Record, UnreadableFile
from postroad.sending.file_messages import FileMessages

MAX_WHOLE = 12_000_000  # In base64, this still fits in a message body.
_KEPT_OF_REFUSED = 64 * 1024  # The dead letter keeps this much, and the archive has the whole file.


class ArrivedFile:
    def __init__(
        self,
        stream: IO[bytes],
        name: str,
        declared: MessageType,
        channel: str,
        bus: str,
        settings: ReadSettings,
    ) -> None:
        self._stream = stream
        self.name = limits.storable(name)
        self._declared = declared
        self._channel = channel
        self._bus = bus
        self._records = FileMessages(stream, channel, [declared], bus, name=name, **settings)
        # The name is included because Monday's and Tuesday's orders may be identical.
        self.digest = digest_of(name, self._records.digest())

    @property
    def has_bad_rows(self) -> bool:
        return self._records.bad > 0

    def messages(self) -> Iterator[Outgoing]:
        """Raises `InvalidMessage` if the file cannot be read to its end."""
        if issubclass(self._declared.cls, File):
            yield self._whole()
            return
        for each in self._records.each(self.digest):
            if isinstance(each, Record):
                body = each.raw and each.raw[: limits.MAX_BODY]
                yield self._invalid(f"{self.name}, {each.place}: {each.problem}", body, self._records.bad)
            else:
                yield each

    def refused(self, why: str) -> Outgoing:
        self._stream.seek(0)
        error = f"{self.name} is refused whole: {why}"
        return self._invalid(error, self._stream.read(_KEPT_OF_REFUSED), 0)

    def _whole(self) -> Outgoing:
        content = self._stream.read(MAX_WHOLE + 1)
        if len(content) > MAX_WHOLE:
            raise UnreadableFile("one message holds a file of up to 12 MB: split it, or read it as records")
        message = self._declared.cls(name=self.name, content=content)
        outgoing = prepare(message, self._bus, {"to": self._channel})
        if outgoing.scope != ANY_SOURCE:
            outgoing.id = self.digest
        return outgoing

    def _invalid(self, error: str, body: bytes | None, number: int) -> Outgoing:
        """Make a dead letter. Its id is not the record's, so the corrected record is no duplicate."""
        declared = self._declared
        return Outgoing(
            id=f"{self.digest}-invalid-{digest_of(number, error)[:16]}",
            channel=self._channel,
            type=declared.name,
            kind=declared.kind,
            source=self._bus,
            scope=self._bus,
            key=None,
            version=declared.version,
            body=body,
            content_type=None,
            local=True,
            invalid=limits.storable(error),
        )
