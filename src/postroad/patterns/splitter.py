"""Splitter: sends a message's parts, each stamped with its group, its position and the group's size."""

from collections.abc import Sequence

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import SPLIT, Outgoing, SendOptions, add_headers, keep_priority
from postroad.core.messages.replies import return_address
from postroad.core.messages.topics import EMPTY_SPLITS, channel_word
from postroad.core.messages.types import event
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork, as_messages
from postroad.patterns.pattern import Pattern

MAX_PARTS = 100_000


class Stamp(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """A part's position in one split. The header has a list of stamps, with the innermost split last."""

    group: str
    position: int  # from 1
    size: int
    key: str  # the key of the message that was split, or else its id
    return_address: dict[str, str | int | bool] = {}


_read_stamps = msgspec.json.Decoder(list[Stamp]).decode


@event("postroad.empty-split")
class EmptySplit(msgspec.Struct):
    """Sent directly to the aggregator when a split has no parts, as it would not hear of it otherwise."""


@event("postroad.split")
class SplitBegun(msgspec.Struct):
    """Sent directly to the aggregator beside the parts, so that it notices if none of them arrives."""


class Splitter(Pattern):
    pattern = "splitter"

    async def step(self, work: UnitOfWork) -> None:
        whole = work.delivery
        parts = as_messages(await work.call(self.function, work.message))
        if len(parts) > MAX_PARTS:
            raise Reject(f"it has {len(parts):,} parts and the limit is {MAX_PARTS:,}: split it in two steps")
        stamp = Stamp(new_id(), 0, len(parts), whole.message_key or whole.id, dict(return_address(whole)))
        stamps = [*stamps_of(whole), stamp]
        options: SendOptions = {"to": self.options.to} if self.options.to else {}
        for stamp.position, part in enumerate(parts, 1):
            _stamp(work.send(part, options), whole, stamps)
        empty, begun = notice_channels(work.scope.bus, self.name)
        notice = work.send(SplitBegun(), {"to": begun}) if parts else work.send(EmptySplit(), {"to": empty})
        notice.key = whole.message_key  # A sharded service accepts only messages with a key.
        _stamp(notice, whole, stamps)


def _stamp(part: Outgoing, whole: Delivery, stamps: Sequence[Stamp]) -> None:
    keep_priority(part, whole)
    add_headers(part, {SPLIT: stamps_text(stamps)})


def stamps_text(stamps: Sequence[Stamp]) -> str:
    return msgspec.json.encode(stamps).decode()


def read_stamps(text: object) -> list[Stamp]:
    try:
        return _read_stamps(str(text)) if text else []
    except msgspec.DecodeError as error:
        raise InvalidMessage(f"its `{SPLIT}` header is not a splitter's: {error}") from None


def stamps_of(delivery: Delivery) -> list[Stamp]:
    return read_stamps(delivery.headers.get(SPLIT))


def notice_channels(bus: str, splitter: str) -> tuple[str, str]:
    """The channels of a splitter's `EmptySplit` and `SplitBegun`."""
    channel = f"{EMPTY_SPLITS}{bus}.{channel_word(splitter)}"
    return channel, f"{channel}.begun"
