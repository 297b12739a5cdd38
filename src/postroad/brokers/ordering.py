"""Pipelined publishing that keeps each key in order.

A broker may refuse one message and take the next, so a message leaves only once the one before
it on its key is confirmed. A batch thus goes in waves, of at most one message for each key.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from postroad.brokers.protocol import BEHIND, CONFIRMED, Departure, Outcome


class Suspect(NamedTuple):
    """A refusal that hit several messages, and may be the fault of only one."""

    outcome: Outcome


SendWave: TypeAlias = Callable[[Sequence[Departure]], Sequence[Outcome | Suspect]]


def publish_in_key_order(batch: Sequence[Departure], send: SendWave) -> list[Outcome]:
    keys = [message.envelope.key for message in batch]
    waves: defaultdict[int, list[int]] = defaultdict(list)
    earlier: Counter[str | None] = Counter()
    for index, key in enumerate(keys):
        waves[earlier[key]].append(index)
        earlier[key] += key is not None

    outcomes = [BEHIND] * len(batch)
    stopped: set[str | None] = set()
    for wave in waves.values():
        wave = [index for index in wave if keys[index] not in stopped]
        if not wave:
            break
        for index, outcome in zip(wave, _isolating([batch[index] for index in wave], send), strict=True):
            outcomes[index] = outcome
            if outcome != CONFIRMED:
                stopped.add(keys[index])
    return outcomes


def _isolating(wave: Sequence[Departure], send: SendWave) -> list[Outcome]:
    """Send the wave, and then each suspect alone."""
    outcomes = []
    for message, result in zip(wave, send(wave), strict=True):
        if isinstance(result, Suspect) and len(wave) > 1:
            [result] = send([message])
        outcomes.append(result.outcome if isinstance(result, Suspect) else result)
    return outcomes
