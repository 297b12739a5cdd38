"""Pipelined publishing that keeps each key in order.

A broker may refuse one message and take the next. So a batch starts in waves, of at most one message
for each key, and a message leaves only once the one before it is confirmed. As soon as every channel
that is left has had a message confirmed, the rest go as one train, in a way that leaves no gap.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from postroad.brokers.protocol import BEHIND, CONFIRMED, Departure, Outcome
from postroad.core.messages.types import Kind


class Suspect(NamedTuple):
    """A refusal that hit several messages, and may be the fault of only one."""

    outcome: Outcome


Way: TypeAlias = tuple[str, Kind]  # a channel, and what travels on it
SendWave: TypeAlias = Callable[[Sequence[Departure]], Sequence[Outcome | Suspect]]
SendTrain: TypeAlias = Callable[[Sequence[Departure]], bool]
"""Whether all are confirmed. If not, none has arrived without the earlier ones of its key and channel."""


def publish_in_key_order(batch: Sequence[Departure], send: SendWave, send_train: SendTrain) -> list[Outcome]:
    keys = [message.envelope.key for message in batch]
    outcomes = [BEHIND] * len(batch)
    stopped: set[str | None] = set()
    proven: set[Way] = set()
    waves, may_try_train = _waves(keys), True
    while waves and (wave := [index for index in waves.pop(0) if keys[index] not in stopped]):
        for index, outcome in zip(wave, _isolating([batch[index] for index in wave], send), strict=True):
            outcomes[index] = outcome
            if outcome == CONFIRMED:
                proven.add(way_of(batch[index]))
            else:
                stopped.add(keys[index])
        if may_try_train and len(waves) > 1:
            rest = sorted(index for later in waves for index in later if keys[index] not in stopped)
            if rest and all(way_of(batch[index]) in proven for index in rest):
                may_try_train = False
                if send_train([batch[index] for index in rest]):
                    for index in rest:
                        outcomes[index] = CONFIRMED
                    break
    return outcomes


def way_of(message: Departure) -> Way:
    return message.envelope.channel, message.kind


def _waves(keys: Sequence[str | None]) -> list[list[int]]:
    waves: defaultdict[int, list[int]] = defaultdict(list)
    earlier: defaultdict[str | None, int] = defaultdict(int)
    for index, key in enumerate(keys):
        waves[earlier[key]].append(index)
        earlier[key] += key is not None
    return list(waves.values())


def _isolating(wave: Sequence[Departure], send: SendWave) -> list[Outcome]:
    """Send the wave, and then each suspect alone."""
    outcomes = []
    for message, result in zip(wave, send(wave), strict=True):
        if isinstance(result, Suspect) and len(wave) > 1:
            [result] = send([message])
        outcomes.append(result.outcome if isinstance(result, Suspect) else result)
    return outcomes
