"""What a sender sends, as a function of its seed."""

import random
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

Message = tuple[str, str, int, int, str]  # kind, key, number, cents, behaviour

_KEYS = {"entry": 500, "payment": 100, "payout": 20}
_WEIGHTS = {"entry": 86, "payment": 10, "payout": 2.8, "refund": 0.2, "line": 0.15, "order": 0.2}
_BEHAVIOURS = {"payment": (0.01, 0.003), "payout": (0.05, 0.005)}  # the slow and the flaky fraction


class Batch(NamedTuple):
    """One call of `send_many`."""

    messages: list[Message]
    duplicates: list[Message]  # of messages that were accepted earlier
    # "send" and "outbox" try until accepted, "once" leaves a failure in doubt, "rollback" undoes the send.
    mode: str
    tenant: str | None
    priority: int


class Workload:
    def __init__(self, seed: str, sender: str, messages: int) -> None:
        self._random = random.Random(f"{seed} {sender}")
        self._sender = sender
        self._messages = messages
        self._numbers: Counter[str] = Counter()
        self._follow_ups: list[Message] = []  # approvals and lines, which come in a later batch
        self._is_small = messages < 10_000  # a small run needs a larger share of the rare messages

    def batches(self) -> Iterator[Batch]:
        left, usual, earlier = self._messages, min(400, max(5, self._messages // 40)), []
        while left > 0 or self._follow_ups:
            mode = self._random.choices(["send", "outbox", "once", "rollback"], [70, 12, 15, 3])[0]
            size = min(left, self._random.choices([1, usual // 2, usual, usual * 6], [10, 40, 48, 2])[0])
            messages: list[Message] = []
            is_certain = mode in ("send", "outbox")
            if is_certain:
                messages, self._follow_ups = self._follow_ups, []
            while len(messages) < size:
                messages.append(self._next(is_certain))
            if messages:
                duplicates = self._random.sample(earlier, (len(earlier) + 49) // 50)
                [tenant] = self._random.choices([None, "x", "y"], [80, 10, 10])
                [priority] = self._random.choices([0, 5, -5], [80, 10, 10])
                yield Batch(messages, duplicates, mode, tenant, priority)
            if mode != "rollback":
                left -= len(messages)
            if is_certain:
                earlier = [each for each in messages if each[0] in _KEYS]

    def _next(self, allows_follow_ups: bool) -> Message:
        kinds = list(_WEIGHTS if allows_follow_ups else _KEYS)
        weights = [_WEIGHTS[kind] ** (0.4 if self._is_small else 1) for kind in kinds]
        kind = self._random.choices(kinds, weights)[0]
        cents = self._random.randrange(1, 100_000)
        if kind in _KEYS:
            keys = 5 if self._is_small else _KEYS[kind]
            key = f"{self._sender}{kind}{self._random.randrange(keys)}"
            self._numbers[key] += 1
            return kind, key, self._numbers[key], cents, self._behaviour(kind)
        self._numbers[kind] += 1
        key = f"{self._sender}{kind}{self._numbers[kind]}"
        if kind == "refund":
            self._follow_ups.append(("approval", key, 1, cents, ""))
        if kind == "line":
            self._follow_ups += [("line", key, number, cents + number, "") for number in (4, 2, 3)]
        return kind, key, 1, cents, ""

    def _behaviour(self, kind: str) -> str:
        if kind not in _BEHAVIOURS:
            return ""
        slow, flaky = (0.15, 0.04) if self._is_small else _BEHAVIOURS[kind]
        return self._random.choices(["slow", "flaky", ""], [slow, flaky, 1 - slow - flaky])[0]
