"""The records that stateful patterns store.

Each open group, gap, process instance or workflow has one labelled row, which can be read without the
application's code. The field names are stored, so they must not change.
"""

from itertools import islice

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import CLEANUP, Outgoing, add_headers, follow
from postroad.patterns.provenance import Input, Provenance

MAX_SHOWN = 100  # the most missing numbers that a description lists


class StoredMessage(msgspec.Struct, array_like=True, gc=False):
    """A message saved undecoded, so that after a deploy it is decoded and upcast like any other."""

    rank: int | str  # its sort order within the group
    id: str
    channel: str
    type: str
    source: str
    message_key: str | None
    version: int
    body: bytes | None
    content_type: str | None
    encoded_headers: str | None
    tenant: str | None = None
    priority: int = 0
    number: int = 0  # in the log; 0 if format 1 stored it

    @staticmethod
    def pack(rank: int | str, part: Delivery) -> bytes:
        identity = part.id, part.channel, part.type, part.source, part.message_key
        content = part.version, part.body, part.content_type, part.encoded_headers
        return _pack(StoredMessage(rank, *identity, *content, part.tenant, part.priority, part.message))

    @staticmethod
    def unpack(value: bytes) -> "StoredMessage":
        return _unpack(value)

    @property
    def headers(self) -> Headers:
        return decode_headers(self.encoded_headers)

    def as_input(self) -> Input:
        return Input(self.number, self.id, self.channel, self.message_key, self.tenant)

    def as_delivery(self, current: Delivery) -> Delivery:
        fields = msgspec.structs.asdict(self)
        del fields["rank"], fields["number"]
        return msgspec.structs.replace(current, **fields)


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(StoredMessage).decode


class GroupState(msgspec.Struct, omit_defaults=True):
    """An open group. Every part rewrites this row, so it stays small and the parts have their own rows."""

    key: str
    deadline: float
    timer: str
    count: int = 0
    bytes_held: int = 0
    size: int | None = None
    numbers: bytes | None = b""  # bit n is set once part n has arrived; None if parts are not numbered
    expected: list[str] | None = None  # for a scatter-gather, the repliers that have not answered yet
    replies: int = 0
    outer: str | None = None  # the stamps of the enclosing splits that all of its parts belong to
    erased: int = 0  # parts that an erasure has taken out of `count`
    tenant: str | None = None  # the only one whose parts it takes

    def has(self, number: int) -> bool:
        bits = self.numbers or b""
        return number // 8 < len(bits) and bool(bits[number // 8] >> number % 8 & 1)

    def mark(self, number: int) -> None:
        if self.numbers is not None:
            bits = bytearray(self.numbers.ljust(number // 8 + 1, b"\0"))
            bits[number // 8] |= 1 << number % 8
            self.numbers = bytes(bits)

    def remove(self, part: StoredMessage) -> None:
        """Go on as if the part had never come."""
        self.count, self.erased = self.count - 1, self.erased + 1
        self.bytes_held = max(0, self.bytes_held - len(part.body or b""))
        if self.numbers and isinstance(part.rank, int):
            bits = int.from_bytes(self.numbers, "little") & ~(1 << part.rank)
            self.numbers = bits.to_bytes(len(self.numbers), "little")

    @property
    def highest(self) -> int:
        return max(0, int.from_bytes(self.numbers or b"", "little").bit_length() - 1)

    def missing(self) -> list[int]:
        if self.numbers is None or self.count == self.size or self.highest > (self.size or self.highest):
            return []
        return [number for number in range(1, (self.size or self.highest) + 1) if not self.has(number)]


class NumberRange(msgspec.Struct, array_like=True):
    """Consecutive numbers in a resequencer's buffer, and when the earliest of them arrived."""

    first: int
    last: int
    since: float


class GapState(msgspec.Struct):
    """A resequencer's buffer for one key, while it waits for the number `next`."""

    next: int
    runs: list[NumberRange] = []
    deadline: float = 0.0
    timer: str | None = None
    overdue: bool = False

    @property
    def buffered(self) -> int:
        return sum(run.last - run.first + 1 for run in self.runs)

    @property
    def resume_at(self) -> int:
        """Where the sequence goes on if the gap is skipped."""
        return max(self.runs[0].first, self.next + 1)

    def missing(self) -> list[int]:
        starts = [self.next, *(run.last + 1 for run in self.runs)]
        holes = (range(start, run.first) for start, run in zip(starts, self.runs, strict=False))
        return list(islice((number for hole in holes for number in hole), MAX_SHOWN))


class PendingTimer(msgspec.Struct):
    id: str
    due: float


class Compensation(msgspec.Struct):
    """A message that `Process.abort` will send."""

    outgoing: Outgoing
    body: str | None  # text rather than base64, so that blob cleanup can find claim check references in it

    @classmethod
    def of(cls, outgoing: Outgoing) -> "Compensation":
        body = None if outgoing.body is None else outgoing.body.decode("latin-1")
        return cls(msgspec.structs.replace(outgoing, body=None), body)

    def caused_by(self, abort: Delivery) -> Outgoing:
        body = None if self.body is None else self.body.encode("latin-1")
        compensation = msgspec.structs.replace(self.outgoing, body=body)
        follow(compensation, abort)
        compensation.correlation_id = self.outgoing.correlation_id or compensation.correlation_id
        add_headers(compensation, {CLEANUP: True})
        return compensation


class InstanceState(msgspec.Struct):
    state: msgspec.Raw
    step: str  # the name of the step that ran last
    timers: dict[str, PendingTimer] = {}
    compensations: list[Compensation] = []
    id: str = ""  # tells it from other instances of its key; empty if format 1 stored it
    correlation_id: str | None = None
    requests: list[str] = []  # the ids of those that have had no reply
    provenance: Provenance = msgspec.field(default_factory=Provenance)
    tenant: str | None = None  # the only one whose messages it takes


class Suspension(msgspec.Struct, omit_defaults=True):
    """The call at which a workflow waits."""

    what: str  # for operators, as in `request MakePlan`
    line: str  # likewise, as in `agents.py:41`
    timer: PendingTimer | None = None
    requests: int = 0
    replies: int = 0
    receives: list[str] = []  # the names of types
    is_shielded: bool = False  # it is a compensation, which a cancellation waits for
    is_kept: bool = False  # its requests may be a compensation, so a cancellation does not withdraw them


class WorkflowState(msgspec.Struct, omit_defaults=True):
    """An open workflow. Every step rewrites this row, so only the end of its record is here."""

    id: str
    version: int
    correlation_id: str
    hops: int
    headers: dict[str, str | int | bool]  # those of the first message that pass to all it sends
    tenant: str | None
    priority: int
    length: int = 0  # entries in the record
    steps: int = 0
    size: int = 0  # bytes in the record
    pages: list[int] = []  # the index past the last entry of each stored page
    tail: list[msgspec.Raw] = []  # the entries after the last page
    inbox: list[tuple[str, int]] = []  # the type and number of each message that awaits its `receive`
    suspension: Suspension | None = None
    is_cancelled: bool = False  # and that has yet to be raised in the function
    was_cancelled: bool = False  # it has been raised
    is_aborted: bool = False  # an operator has cancelled just this workflow, and not its conversation
    is_restarted: bool = False
    failed_at: str | None = None  # identifies the message that is its dead letter
    provenance: Provenance = msgspec.field(default_factory=Provenance)
