"""The queries with which an erasure finds messages and patterns' state, and the changes that remove them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from postroad.core.address import Dialect
from postroad.core.messages import blobs
from postroad.core.messages.alerts import DEAD_CHANNEL
from postroad.core.messages.outgoing import ERASURE_SOURCE, REPLIER, REPLY_TO, SPLIT
from postroad.core.messages.replies import FAULT
from postroad.core.waits import PatternWait
from postroad.stores.admin.query_group import QueryGroup
from postroad.stores.queues.changes import record_changes
from postroad.stores.queues.erasure_lock import begin_erasing, keep_erasures_out
from postroad.stores.sql import Queries, Session

QUERIES = Queries(__file__)

_PARTS_STEP = 500


class FoundMessage(NamedTuple):
    number: int
    id: str
    channel: str
    key: str | None
    tenant: str | None
    type: str
    sender: int | None
    conversation: str
    size: int
    is_erased: bool


class RemovedDelivery(NamedTuple):
    message: int
    subscription: int
    key: str | None
    recipients: int  # 0 for a wire tap
    error: str | None


class StatePart(NamedTuple):
    subscription: int
    key: str
    part: str
    value: bytes | None


class ErasureReader(QueryGroup):
    def __init__(self, sql: Session, dialect: Dialect) -> None:
        super().__init__(sql)
        self._dialect = dialect

    def end_of_page(self, after: int, last: int, size: int) -> int | None:
        """The number at which the next `size` messages end, or None if there are no more up to `last`."""
        return self._column(QUERIES.end_of_page, after=after, last=last, step=size)[0] or None

    def found(self, numbers: list[int]) -> list[FoundMessage]:
        """Without the faults that erasures have sent, which must reach their requesters."""
        return self._records(FoundMessage, QUERIES.found, numbers=numbers, own_source=ERASURE_SOURCE)

    def matching(
        self, after: int, last: int, id: str | None, key: str | None, tenant: str | None
    ) -> list[int]:
        return self._column(QUERIES.matching, after=after, last=last, id=id, key=key, tenant=tenant)

    def channels_of_id(self, id: str, key: str | None, tenant: str | None) -> list[str]:
        return self._column(QUERIES.channels_of_id, id=id, key=key, tenant=tenant)

    def caused_elsewhere(self, after: int, last: int) -> dict[int, int | None]:
        """The cause of each message that another store has sent in response to one of this store's."""
        return self._mapping(QUERIES.caused_elsewhere, after=after, last=last)

    def effects(self, numbers: list[int], spared: Collection[int]) -> list[int]:
        """What these messages directly caused, their edits, and the originals of those that are edits."""
        return self._column(QUERIES.effects, numbers=numbers, spared=list(spared), fault=FAULT)

    def sent_by(self, subscription: int, causes: list[int]) -> list[int]:
        """What one subscription sent when it handled these messages, and the alerts about them."""
        return self._column(QUERIES.sent_by, subscription=subscription, numbers=causes, alert=DEAD_CHANNEL)

    def unfinished(self, numbers: list[int]) -> list[tuple[int, int]]:
        """The message and subscription of each delivery."""
        return list(self._sql(QUERIES.unfinished, numbers=numbers))

    def blobs(self, numbers: list[int]) -> dict[str, float]:
        """By checksum, when the last of these messages that refers to a blob was accepted."""
        text = {"text": blobs.PREFIX.encode(), "like": f"%{blobs.PREFIX}%"}
        rows = sorted(
            self._sql(QUERIES.for_dialect("containing", self._dialect), numbers=numbers, **text),
            key=lambda row: row[0],
        )
        return {
            checksum: accepted_at
            for accepted_at, body, headers in rows
            for checksum in blobs.mentioned_in([body or b"", (headers or "").encode()])
        }

    def pending_blobs(self, subject: str) -> list[str]:
        return self._column(QUERIES.pending_blobs, subject=subject)

    def states(self, after: StatePart, with_values: Sequence[str], limit: int) -> list[StatePart]:
        """A subscription's next rows. Only the parts that are named come with their values."""
        return self._records(
            StatePart, QUERIES.states, parts=list(with_values), step=limit, **after._asdict()
        )

    def parts(self, subscription: int, key: str, after: str = "") -> list[tuple[str, bytes]]:
        """The next few parts of a key's state, in the order of their names."""
        asked = {"subscription": subscription, "key": key, "after": after, "step": _PARTS_STEP}
        return list(self._sql(QUERIES.parts, **asked))

    def all_parts(self, subscription: int, key: str) -> Iterator[tuple[str, bytes]]:
        after = ""
        while rows := self.parts(subscription, key, after):
            yield from rows
            after = rows[-1][0]

    def named_parts(self, subscription: int, key: str, parts: list[str]) -> list[bytes]:
        return self._column(QUERIES.named_parts, subscription=subscription, key=key, parts=parts)

    def parked(self, waits: Iterable[PatternWait]) -> dict[str, int]:
        """A message for each of these waits that has one, by the encoded wait."""
        return self._mapping(QUERIES.parked, waits=[each.encode() for each in waits])

    def blocking(self, subscription: int, key: str) -> list[int]:
        return self._column(QUERIES.blocking, subscription=subscription, key=key)


class ErasureWriter(ErasureReader):
    def begin(self) -> None:
        """Call this before any other change in an erasure's transaction."""
        begin_erasing(self._sql, self._dialect)

    def keep_out(self) -> None:
        """Hold erasures back until this transaction, which may queue old messages again, has ended."""
        keep_erasures_out(self._sql, self._dialect)

    def remove_deliveries(self, numbers: list[int]) -> list[RemovedDelivery]:
        """End those that no worker has claimed with the outcome `erased`, and free their keys."""
        removed = self._records(
            RemovedDelivery, QUERIES.for_dialect("remove", self._dialect), numbers=numbers
        )
        for subscription in {each.subscription for each in removed}:
            keys = {each.message: each.key for each in removed if each.subscription == subscription}
            self._sql(QUERIES.record_outcomes, subscription=subscription, numbers=list(keys))
            record_changes(self._sql, subscription, keys.items())
        return removed

    def requests_and_replies(self, numbers: list[int]) -> list[int]:
        """Also the parts of a request that was split."""
        request, reply, part = f'%"{REPLY_TO}":%', f'%"{REPLIER}":%', f'%"{SPLIT}":%{REPLY_TO}%'
        return self._column(QUERIES.requests, numbers=numbers, request=request, reply=reply, part=part)

    def blank(self, numbers: list[int]) -> set[int]:
        """Remove the bodies and headers. Returns the messages that had not been erased before."""
        return set(self._column(QUERIES.blank, numbers=numbers))

    def delete_failures(self, numbers: list[int]) -> list[str]:
        """Returns their errors."""
        return self._column(QUERIES.delete_failures, numbers=numbers)

    def delete_errors_in(self, subscription: int, numbers: list[int]) -> None:
        """For messages that stay, but whose errors in one subscription may quote erased state."""
        for query in QUERIES.delete_failures_in, QUERIES.blank_errors_in:
            self._sql(query, subscription=subscription, numbers=numbers)

    def add_blobs(self, subject: str, sent_at: Mapping[str, float]) -> None:
        """Leave these checksums for the claim check, which alone knows where the blobs are."""
        for checksum, moment in sorted(sent_at.items()):
            self._sql(QUERIES.add_blob, checksum=checksum, subject=subject, sent_at=moment)
