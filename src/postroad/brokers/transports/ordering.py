"""Pipelined publishing that keeps each key in order.

A broker may refuse one message and take the next. So a batch is sent in rounds that have at most one
message for each key, and a message is sent only after the previous one with its key is confirmed. That is
slow for a hot key. So once a key's channels have each had a message confirmed, the rest of its messages are
sent at once, by a method that cannot leave a gap in a key, such as a transaction.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from postroad.brokers.protocol import BEHIND, CONFIRMED, Departure, Outcome
from postroad.core.messages.types import Kind


class BatchRefusal(NamedTuple):
    """A refusal that affected several messages, although only one of them may have caused it."""

    outcome: Outcome


Stream: TypeAlias = tuple[str, Kind]  # A channel, and the kind of message on it.
SendRound: TypeAlias = Callable[[Sequence[Departure]], Sequence[Outcome | BatchRefusal]]
SendGapless: TypeAlias = Callable[[Sequence[Departure]], bool]
"""Returns whether all are confirmed. If not, none arrived without the earlier ones of its key and channel."""


def publish_in_key_order(
    batch: Sequence[Departure], send: SendRound, send_gapless: SendGapless, spans_channels: bool = True
) -> list[Outcome]:
    """`spans_channels` says whether `send_gapless` keeps a key's order across channels."""
    keys = [message.envelope.key for message in batch]
    outcomes = [BEHIND] * len(batch)
    ended: set[str | None] = set()  # the keys that are sent in full, or have had a refusal
    confirmed_streams: set[Stream] = set()
    rounds, may_try_gapless = _rounds(keys), True
    while rounds and (current := [index for index in rounds.pop(0) if keys[index] not in ended]):
        results = _send_round([batch[index] for index in current], send)
        for index, outcome in zip(current, results, strict=True):
            outcomes[index] = outcome
            if outcome == CONFIRMED:
                confirmed_streams.add(stream_of(batch[index]))
            else:
                ended.add(keys[index])
        if may_try_gapless:
            rest = [index for later in rounds for index in later if keys[index] not in ended]
            at_once = _fit_for_gapless(batch, rest, confirmed_streams, spans_channels)
            if at_once and (may_try_gapless := send_gapless([batch[index] for index in at_once])):
                for index in at_once:
                    outcomes[index] = CONFIRMED
                    ended.add(keys[index])
    return outcomes


def _fit_for_gapless(
    batch: Sequence[Departure], rest: Sequence[int], confirmed: set[Stream], spans_channels: bool
) -> list[int]:
    """The messages of the keys that need no more rounds, or none if that would save no round trip."""
    by_key: defaultdict[str | None, list[int]] = defaultdict(list)
    for index in rest:
        by_key[batch[index].envelope.key].append(index)
    fit: list[int] = []
    longest_fit = longest_unfit = 0
    for indexes in by_key.values():
        streams = {stream_of(batch[index]) for index in indexes}
        if streams <= confirmed and (spans_channels or len(streams) == 1):
            fit += indexes
            longest_fit = max(longest_fit, len(indexes))
        else:
            longest_unfit = max(longest_unfit, len(indexes))
    return sorted(fit) if longest_fit > longest_unfit + 1 else []


def stream_of(message: Departure) -> Stream:
    return message.envelope.channel, message.kind


def _rounds(keys: Sequence[str | None]) -> list[list[int]]:
    rounds: defaultdict[int, list[int]] = defaultdict(list)
    earlier: defaultdict[str | None, int] = defaultdict(int)
    for index, key in enumerate(keys):
        rounds[earlier[key]].append(index)
        earlier[key] += key is not None
    return list(rounds.values())


def _send_round(messages: Sequence[Departure], send: SendRound) -> list[Outcome]:
    """Send the messages together, and then resend each refused one alone to find which was at fault."""
    outcomes = []
    for message, result in zip(messages, send(messages), strict=True):
        if isinstance(result, BatchRefusal) and len(messages) > 1:
            [result] = send([message])
        outcomes.append(result.outcome if isinstance(result, BatchRefusal) else result)
    return outcomes
