"""Splitter: one message becomes its parts, each stamped with its group, position and size."""

import hashlib
from collections.abc import Sequence

import msgspec

from postroad.core.delivery import Delivery
from postroad.core.errors import InvalidMessage
from postroad.core.ids import new_id
from postroad.core.messages import event
from postroad.core.outgoing import ANY_SOURCE, SPLIT, Outgoing, SendOptions, add_headers
from postroad.core.replies import return_address
from postroad.core.signals import Reject
from postroad.core.topics import SPLITS
from postroad.core.turn import Turn, as_messages
from postroad.patterns.pattern import Pattern
from postroad.patterns.stateful import own_word

MAX_PARTS = 100_000


class Stamp(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The header holds a list of these, the innermost split last."""

    group: str
    position: int  # from 1, or 0 on the split's notice
    size: int
    key: str  # of the message that was split, or else its id
    return_address: dict[str, str | int | bool] = {}


_read_stamps = msgspec.json.Decoder(list[Stamp]).decode


@event("postroad.split")
class SplitNotice(msgspec.Struct):
    """Goes straight to the aggregator, which may never hear of the split from a part."""


class Splitter(Pattern):
    pattern = "splitter"

    async def step(self, turn: Turn) -> None:
        whole = turn.delivery
        parts = as_messages(await turn.call(self.function, turn.message))
        if len(parts) > MAX_PARTS:
            raise Reject(f"it has {len(parts):,} parts and the limit is {MAX_PARTS:,}: split it in two steps")
        stamp = Stamp(new_id(), 0, len(parts), whole.message_key or whole.id, dict(return_address(whole)))
        stamps = [*stamps_of(whole), stamp]
        notice = turn.send(SplitNotice(), {"to": notices_of(turn.scope.bus, self.name)})
        options: SendOptions = {"to": self.options.to} if self.options.to else {}
        sent = [turn.send(part, options) for part in parts]
        # In a service that is spread over several stores, it must go where its parts go.
        notice.key = sent[0].key if sent else whole.message_key
        if sent:
            notice.id = _notice_id(whole, sent)
        for stamp.position, each in enumerate([notice, *sent]):
            add_headers(each, {SPLIT: stamps_text(stamps)})


def _notice_id(whole: Delivery, parts: Sequence[Outgoing]) -> str:
    """The same for a split that is made again. Its parts may be dropped as repeats, and are not missing."""
    if all(part.scope == ANY_SOURCE for part in parts):
        identity = [(part.channel, ANY_SOURCE, part.id) for part in parts]
    else:
        identity = [(whole.channel, whole.source, whole.id)]
    return hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]


def stamps_text(stamps: Sequence[Stamp]) -> str:
    return msgspec.json.encode(stamps).decode()


def read_stamps(text: object) -> list[Stamp]:
    try:
        return _read_stamps(str(text)) if text else []
    except msgspec.DecodeError as error:
        raise InvalidMessage(f"its `{SPLIT}` header is not a splitter's: {error}") from None


def stamps_of(delivery: Delivery) -> list[Stamp]:
    return read_stamps(delivery.headers.get(SPLIT))


def notices_of(bus: str, splitter: str) -> str:
    return f"{SPLITS}{bus}.{own_word(splitter)}"
