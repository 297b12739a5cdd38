"""Turns a file's records into outgoing messages, with ids that make a second send a duplicate.

A record has its own id if its type declares `id=` or it is a CloudEvent. Any other record's id is derived
from the file's digest and the record's number. Fixing such a file changes all its ids, so none of it may be
sent while a record is bad.
"""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from io import BufferedIOBase
from typing import IO, Unpack, cast

import msgspec

from postroad.core.errors import InvalidMessage, PostroadError, describe
from postroad.core.messages.chunks import chunked
from postroad.core.messages.hidden_errors import safe_problem
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import ANY_SOURCE, Outgoing, prepare
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import MessageType, type_named
from postroad.core.serialization.content_types import JSON
from postroad.core.subscriptions.subscription import Subscription
from postroad.formats import ReadSettings, Record, UnreadableFile, read_records
from postroad.sending import spool


def types_on(channel: str, subscriptions: Iterable[Subscription]) -> list[MessageType]:
    """The types that a channel carries: the one with the channel's name, or else those its handlers take."""
    if same_name := type_named(channel):
        return [same_name]
    typed = (each.inputs for each in subscriptions if not each.inputs.takes_envelopes)
    return list(dict.fromkeys(declared for inputs in typed for declared in inputs.channels.get(channel, ())))


class FileMessages:
    """One pass over one file. `settings` are those of `read_records`.

    `types` are the types that the channel carries. With `fresh_ids`, as for standard input, or if the stream
    is not seekable, a record without an id is a new message on every pass. `add_headers` is called with each
    message while the file is checked. If it raises, reading stops. A CloudEvent keeps the tenant and
    priority that it states only if the file `is_trusted`.
    """

    def __init__(
        self,
        stream: IO[bytes],
        channel: str,
        types: list[MessageType],
        source: str,
        *,
        name: str = "",
        fresh_ids: bool = False,
        is_trusted: bool = False,
        add_headers: Callable[[Outgoing], None] | None = None,
        **settings: Unpack[ReadSettings],
    ) -> None:
        self._stream = stream
        self._channel = check_channel(channel)
        self._types = types
        self._declared = types[0] if len(types) == 1 else None
        self._source = source
        self._name = name
        self._is_trusted = is_trusted
        self._add_headers = add_headers
        self._settings = settings
        self._has_digest = not fresh_ids and stream.seekable()
        self.has_derived_ids = False
        self.good = 0  # The number of valid records read so far.
        self.bad = 0
        self.is_read = False
        self.is_withheld = False  # True if nothing is sent, because a record is bad and the ids are derived.

    def chunks(self, on_bad: Callable[[Record], None]) -> Iterator[list[Outgoing]]:
        """The messages in order, each list small enough for one commit. Raises `UnreadableFile`."""
        errors: list[UnreadableFile] = []
        if self._declared and self._declared.id_fields:
            yield from chunked(_until_error(self._messages("", on_bad), errors))
        else:
            prefix = self.digest()
            # The messages are spooled to disk, so the file is decoded once and memory stays bounded.
            with tempfile.TemporaryFile() as checked:
                spool.fill(checked, _until_error(self._messages(prefix, on_bad), errors))
                self.is_withheld = self.has_derived_ids and bool(self.bad or errors)
                if not self.is_withheld:
                    if self.has_derived_ids and self._has_digest and self.digest() != prefix:
                        raise UnreadableFile(
                            "the file changed while it was read: send it once it is complete"
                        )
                    yield from spool.chunks(checked)
        if errors:
            raise errors[0]

    def digest(self) -> str:
        """The prefix of the ids of records that have no id of their own."""
        if not self._has_digest:
            return new_id()
        # Another sheet or element of the same file has different records with the same numbers.
        part = repr([self._settings.get("sheet"), self._settings.get("element")]).encode()
        self._stream.seek(0)
        digest = hashlib.file_digest(cast(BufferedIOBase, self._stream), lambda: hashlib.sha256(part))
        self._stream.seek(0)
        return digest.hexdigest()[:32]

    def _messages(self, prefix: str, on_bad: Callable[[Record], None]) -> Iterator[Outgoing]:
        for each in self.each(prefix):
            if isinstance(each, Record):
                on_bad(each)
            else:
                yield each

    def each(self, prefix: str) -> Iterator[Outgoing | Record]:
        """Yield every record in order, withholding nothing: its message, or the `Record` if it is bad."""
        declared = self._declared
        cls = declared.cls if declared else None
        records = read_records(self._stream, cls, name=self._name, channel=self._channel, **self._settings)
        for number, record in enumerate(records, 1):
            if record.problem is None:
                try:
                    outgoing = self._outgoing(record, prefix, number)
                except InvalidMessage as error:
                    record = Record(record.number, record.unit, problem=str(error), raw=record.body)
                else:
                    self._apply_headers(outgoing, record)
                    self.good += 1
                    yield outgoing
                    continue
            if declared and declared.sensitive:
                record.problem = safe_problem(record.problem or "", declared.sensitive)
            self.bad += 1
            yield record
        self.is_read = True

    def _apply_headers(self, outgoing: Outgoing, record: Record) -> None:
        if self._add_headers is None:
            return
        try:
            self._add_headers(outgoing)
        except Exception as error:
            reason = (
                str(error)
                if isinstance(error, PostroadError)
                else f"an on_send hook raised {describe(error)}"
            )
            if self._declared and self._declared.sensitive:
                reason = safe_problem(reason, self._declared.sensitive)
            # The error is probably in the code, so every later record would fail too.
            raise UnreadableFile(
                f"{record.place} cannot get its headers: {' '.join(reason.split())}. "
                "Fix that and send it again: nothing will be sent twice"
            ) from None

    def _outgoing(self, record: Record, prefix: str, number: int) -> Outgoing:
        declared, channel, source = self._declared, self._channel, self._source
        if envelope := record.envelope:
            if not self._is_trusted:
                envelope = msgspec.structs.replace(envelope, tenant=None, priority=None)
            outgoing = prepare(envelope, source, {})
        elif len(self._types) > 1:
            names = " and ".join(each.name for each in self._types)
            raise UnreadableFile(
                f"{channel} carries {names}, and the records do not say which: name the type"
            )
        else:
            name, version = (declared.name, declared.version) if declared else (channel, 1)
            outgoing = Outgoing("", channel, name, "event", source, source, None, version, record.body, JSON)
        if declared:
            outgoing.kind = declared.kind
            outgoing.key = declared.key_of(record.message) or outgoing.key
            outgoing.tenant = outgoing.tenant or declared.tenant_of(record.message)
            if envelope is None or envelope.priority is None:
                outgoing.priority = declared.priority
            if business_id := declared.id_of(record.message):
                outgoing.id, outgoing.scope = business_id, ANY_SOURCE
        if not outgoing.id:
            outgoing.id = f"{prefix}-{number:07}"
            self.has_derived_ids = True
        return outgoing


def _until_error(messages: Iterator[Outgoing], errors: list[UnreadableFile]) -> Iterator[Outgoing]:
    """Yield the messages up to the point where reading failed, and append the failure to `errors`."""
    try:
        yield from messages
    except UnreadableFile as error:
        errors.append(error)
