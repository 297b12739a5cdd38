"""Pipelined publishing that keeps each key in order.

A broker may refuse one message and take the next. So a batch is sent in rounds that have at most one
message for each key, and a message is sent only after the previous one with its key is confirmed. That is
slow for a hot key. So once every remaining channel has had a message confirmed, the rest of the batch is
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
    batch: Sequence[Departure], send: SendRound, send_gapless: SendGapless
) -> list[Outcome]:
    keys = [message.envelope.key for message in batch]
    outcomes = [BEHIND] * len(batch)
    stopped: set[str | None] = set()
    confirmed_streams: set[Stream] = set()
    rounds, may_try_gapless = _rounds(keys), True
    while rounds and (current := [index for index in rounds.pop(0) if keys[index] not in stopped]):
        results = _send_round([batch[index] for index in current], send)
        for index, outcome in zip(current, results, strict=True):
            outcomes[index] = outcome
            if outcome == CONFIRMED:
                confirmed_streams.add(stream_of(batch[index]))
            else:
                stopped.add(keys[index])
        if may_try_gapless and len(rounds) > 1:
            rest = sorted(index for later in rounds for index in later if keys[index] not in stopped)
            if rest and all(stream_of(batch[index]) in confirmed_streams for index in rest):
                may_try_gapless = False
                if send_gapless([batch[index] for index in rest]):
                    for index in rest:
                        outcomes[index] = CONFIRMED
                    break
    return outcomes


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
