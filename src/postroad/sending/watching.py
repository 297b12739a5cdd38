"""`bus.watch`: follows a conversation's messages and progress."""

import time
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from postroad.core import limits
from postroad.core.coroutines import BLOCKING, WATCHING, IOMode, run_now
from postroad.core.durations import Duration, seconds
from postroad.core.errors import InvalidMessage, PostroadError, StoreUnavailable
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.headers import INTERNAL_TYPES
from postroad.core.messages.hidden_errors import safe_text
from postroad.core.messages.outgoing import ERASED, REPLIER
from postroad.core.messages.replies import Fault
from postroad.core.messages.sensitivity import Sensitivity
from postroad.core.messages.types import type_named
from postroad.core.runs.unit_of_work import current_work
from postroad.sending.sender import Sender
from postroad.stores.log.conversations import StoredFault, StoredUpdate

_SHORTEST_PAUSE = 0.02  # seconds; a stream of tokens would otherwise be read one at a time
_LONGEST_PAUSE = 1.0  # a conversation may wait days for a person, with their browser watching


@dataclass(frozen=True)
class Update:
    """A message of a conversation, or a value that one of its handlers gave to `Context.progress`.

    Attributes:
        cursor: Pass it as `after=` to go on with the next update.
        kind: `"message"` or `"progress"`. At the end, each message that is dead or ended unhandled has
            a `"fault"`, up to 100. Those share the last cursor, so a watch that resumes gets them again.
        value: The message, which is an `Envelope` if this process cannot decode it or it was erased. Or the
            progress, as decoded JSON. Or a `Fault`.
        at: When the message was accepted, or the progress reported.
        envelope: The message, or the one whose handler reported the progress.
        subscription: The handler of the progress or fault. It is None for a message.
    """

    cursor: int
    kind: Literal["message", "progress", "fault"]
    value: Any
    at: datetime
    envelope: Envelope
    subscription: str | None


class Watch:
    def __init__(
        self, sender: Sender, correlation_id: str, after: int | str | None, follow: bool, timeout: Duration
    ) -> None:
        if (work := current_work.get()) and work.open:
            raise PostroadError("a handler cannot watch a conversation: subscribe to its messages instead")
        if not (text := str(after or 0)).isascii() or not text.isdecimal() or len(text) > 18:
            raise InvalidMessage(f"after= takes the cursor of an update, not {after!r:.80}")
        self._sender, self._conversations = sender, sender.service.store.conversations
        self._id = limits.check_text("correlation id", correlation_id)
        self._cursor, self._follows = int(text), follow
        self._timeout = seconds("timeout=", timeout, InvalidMessage)
        self._appended: set[int] = set()
        self._ready: deque[Update] = deque()
        self._has_ended = False

    def __iter__(self) -> Iterator[Update]:
        while update := run_now(self._next(BLOCKING)):
            yield update

    async def __aiter__(self) -> AsyncGenerator[Update, None]:
        while update := await self._next(WATCHING):
            yield update

    async def _next(self, io_mode: IOMode) -> Update | None:
        """None at the end of the conversation."""
        if not self._ready:
            await self._await_more(io_mode)
        return self._ready.popleft() if self._ready else None

    async def _await_more(self, io_mode: IOMode) -> None:
        pauses, began = self._sender.service.polling(self._timeout), time.monotonic()
        while not self._has_ended:
            await io_mode.call(self._poll)
            if self._ready or self._has_ended:
                return
            if (pause := next(pauses, None)) is None:
                raise TimeoutError(
                    f"nothing happened in {self._id!r} for {self._timeout:g} s: "
                    f"watch again with after={self._cursor} to go on"
                )
            backoff = min((time.monotonic() - began) / 20, _LONGEST_PAUSE)
            await io_mode.sleep(pause and max(pause, backoff, _SHORTEST_PAUSE))

    def _poll(self) -> None:
        with suppress(StoreUnavailable):
            self._sender.register()
            messages = self._conversations.messages(self._id)
            if not messages <= self._appended:
                self._conversations.append(self._id, messages)
                self._appended = messages
            self._read()
            # A run that ends meanwhile may leave more messages or progress, so both are read once more.
            if messages and not (self._ready or self._follows or self._conversations.is_under_way(self._id)):
                self._read()
                if not self._ready and self._conversations.messages(self._id) <= messages:
                    self._ready.extend(map(self._fault, self._conversations.faults(self._id)))
                    self._has_ended = True

    def _fault(self, stored: StoredFault) -> Update:
        at, subscription, reason, error, envelope = stored
        if (sensitivity := Sensitivity()).covers([envelope]):
            error = safe_text(error, sensitivity.names)
        fault = Fault(envelope.id, envelope.type, subscription, reason, error)
        name = subscription.partition("/")[2]
        return Update(self._cursor, "fault", fault, datetime.fromtimestamp(at, UTC), envelope, name)

    def _read(self) -> None:
        while not self._ready and (stored := self._conversations.updates(self._id, self._cursor)):
            self._cursor = stored[-1].number
            self._ready.extend(filter(None, map(_update, stored)))


def _update(stored: StoredUpdate) -> Update | None:
    if (envelope := stored.envelope) is None:
        return None
    if stored.progress is not None:
        value, at = msgspec.json.decode(stored.progress), datetime.fromtimestamp(stored.at, UTC)
        return Update(stored.number, "progress", value, at, envelope, stored.subscription)
    declared = None if ERASED in envelope.headers else type_named(envelope.type)
    # An event or command that answers a request is also sent its usual way, and is shown just once.
    is_copy = declared and declared.kind != "document" and REPLIER in envelope.headers
    if envelope.type in INTERNAL_TYPES or (is_copy and envelope.channel != envelope.type):
        return None
    value = envelope
    with suppress(InvalidMessage):
        value = declared.decode(envelope.body, envelope.version) if declared else envelope
    assert envelope.accepted_at
    return Update(stored.number, "message", value, envelope.accepted_at, envelope, None)
