"""One message as one subscription has claimed it, and what can become of it."""

from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeAlias

import msgspec

from postroad.core.limits import decode_headers
from postroad.core.messages.envelope import HOPS, Envelope, Headers
from postroad.core.messages.raw import INTAKE_HEADERS
from postroad.core.messages.types import Kind
from postroad.core.waits import AnyWait, decode_wait

State: TypeAlias = Literal["ready", "held", "running", "scheduled", "retrying", "waiting", "dead"]
Reason: TypeAlias = Literal[
    "failed", "invalid", "expired", "crashed", "unmet", "conflict", "late", "undeliverable"
]
# How a delivery ended without being handled. Only these are stored, so that the usual one costs nothing.
Outcome: TypeAlias = Literal["filtered", "discarded", "cancelled", "superseded", "erased"]

# A pattern orders messages by a key of its own, which only its code can work out. Until it has, they
# share this key, so they get their own keys one after another, in the order they came.
AWAITING_REKEY = ""

_LAST_SECOND = 253_402_300_799  # as a float, `datetime.max` rounds up into the year 10000


class Delivery(msgspec.Struct, gc=False):
    """A store's claim query selects columns by these names: see `DELIVERY_COLUMNS`."""

    position: int  # its place in the subscription's queue
    message: int  # its number in the log
    claim: int  # the token that settling checks; one for each batch
    key: str | None  # what it is ordered by
    attempts: int  # failed so far
    # Workers that died while holding it, since it last ran to an end. Above 0 it is claimed by itself.
    crash_count: int
    sole_crash_count: int  # those of them that held nothing else
    interruptions: int  # runs that a transient database error ended
    encoded_wait: str | None
    waiting_since: float | None
    wait_until: float | None
    claimed_at: float
    id: str
    channel: str
    type: str
    source: str
    message_key: str | None
    version: int
    body: bytes | None
    content_type: str | None
    encoded_headers: str | None
    correlation_id: str | None  # None for a message that starts a conversation
    causation_id: str | None
    hops: int
    accepted_at: float
    expires_at: float | None
    kind: Kind
    tenant: str | None = None
    priority: int = 0  # as it was sent
    due_at: float | None = None  # if it was sent with a delay
    detour: int | None = None  # the subscription whose detour it has yet to pass

    @classmethod
    def partial(cls, **known: Any) -> Self:
        """Stands in for a message that nobody has claimed, as the cause of another or to be decoded."""
        return cls(**_UNKNOWN | known)

    @property
    def headers(self) -> Headers:
        headers = decode_headers(self.encoded_headers)
        for name in INTAKE_HEADERS:
            headers.pop(name, None)
        return headers

    def intake_header(self, name: str) -> str | None:
        if not self.encoded_headers or name not in self.encoded_headers:
            return None
        value = msgspec.json.decode(self.encoded_headers).get(name)
        return value if isinstance(value, str) else None

    @property
    def wait(self) -> AnyWait | None:
        """What it was waiting for when it was claimed."""
        return decode_wait(self.encoded_wait) if self.encoded_wait else None

    def envelope(self) -> Envelope:
        return Envelope(
            id=self.id,
            channel=self.channel,
            type=self.type,
            source=self.source,
            body=self.body,
            content_type=self.content_type,
            key=self.message_key,
            version=self.version,
            correlation_id=self.correlation_id,
            causation_id=self.causation_id,
            headers={**self.headers, HOPS: str(self.hops)} if self.hops else self.headers,
            expires_at=None
            if self.expires_at is None
            else datetime.fromtimestamp(min(self.expires_at, _LAST_SECOND), UTC),
            accepted_at=datetime.fromtimestamp(self.accepted_at, UTC),
            tenant=self.tenant,
            priority=self.priority,
        )


_UNKNOWN: dict[str, Any] = dict.fromkeys(Delivery.__struct_fields__) | dict.fromkeys(
    ("claim", "attempts", "crash_count", "sole_crash_count", "interruptions", "hops", "priority"), 0
)


class Transition(msgspec.Struct, gc=False, kw_only=True):
    """The new state of a delivery that is not finished."""

    message: int
    claim: int
    state: State
    key: str | None
    holds: bool = False  # whether later messages of its key stay behind it
    delay: float | None = None  # until it is ready again
    attempts: int
    crash_count: int = 0
    interruptions: int = 0
    wait: AnyWait | None = None
    waiting_since: float | None = None
    wait_until: float | None = None
    # Set for a `Wait`. The awaited message may have committed while the handler was running, so the
    # handler runs again after this many seconds, unless the store had the wait on record throughout.
    recheck_after: float | None = None
    reason: Reason | None = None
    error: str | None = None
    traceback: str | None = None
