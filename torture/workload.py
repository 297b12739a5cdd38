"""What a sender sends, as a function of its seed."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

SENDERS = "ab"
TENANTS = ("", "acme", "globex", "initech")
FLOOD_SHARE = 0.03  # of all messages

_KEYS = {
    "entry": 500,
    "click": 100,
    "payment": 100,
    "invoice": 20,
    "voucher": 20,
    "movement": 50,
    "payout": 20,
}
_WEIGHTS = {
    "entry": 82,
    "click": 8,
    "payment": 4,
    "invoice": 0.8,
    "voucher": 0.8,
    "movement": 1.2,
    "payout": 1.5,
}
_WEIGHTS |= {"refund": 0.15, "line": 0.1, "order": 0.15, "reminder": 0.3, "trip": 0.15}
# The slow and the flaky fraction.
_BEHAVIOURS = {"payment": (0.01, 0.003), "payout": (0.05, 0.005), "click": (0, 0.001)}
_BEHAVIOURS |= {"invoice": (0, 0.005), "voucher": (0.01, 0.005)}

ACCOUNTS = [f"{sender}payment{number}" for sender in SENDERS for number in range(_KEYS["payment"])]


class Message(NamedTuple):
    kind: str
    key: str
    number: int
    cents: int
    tenant: str = ""
    behaviour: str = ""


class Batch(NamedTuple):
    """One call of `send_many`, or with the mode "cancel" one of `cancel`."""

    messages: list[Message]
    # "send", "delay" and "outbox" try until accepted, "once" leaves a failure in doubt, "rollback" undoes it.
    mode: str = "send"
    duplicates: tuple[Message, ...] = ()  # of messages that were accepted earlier
    priority: int = 0


class Workload:
    def __init__(self, seed: str, sender: str, messages: int) -> None:
        self._random = random.Random(f"{seed} {sender}")
        self._sender = sender
        self._messages = messages
        self._numbers: Counter[str] = Counter()
        self._follow_ups: list[Message] = []  # approvals, lines and confirmations, for a later batch
        self._to_cancel: list[Message] = []
        self._is_small = messages < 10_000  # a small run needs a larger share of the rare messages

    def batches(self) -> Iterator[Batch]:
        left, usual, earlier = self._messages, min(400, max(5, self._messages // 40)), []
        while left > 0 or self._follow_ups or self._to_cancel:
            yield from self._cancellations()
            mode = self._random.choices(["send", "outbox", "once", "rollback"], [70, 12, 15, 3])[0]
            size = min(left, self._random.choices([1, usual // 2, usual, usual * 6], [10, 40, 48, 2])[0])
            messages: list[Message] = []
            is_certain = mode in ("send", "outbox")
            if is_certain:
                messages, self._follow_ups = self._follow_ups, []
            while len(messages) < size:
                messages.append(self._next(is_certain))
            if at_once := [each for each in messages if each.kind != "reminder"]:
                duplicates = tuple(self._random.sample(earlier, (len(earlier) + 49) // 50))
                yield Batch(at_once, mode, duplicates, self._random.choices([0, 5, -5], [80, 10, 10])[0])
            if reminders := [each for each in messages if each.kind == "reminder"]:
                yield Batch(reminders, "delay")
            if mode != "rollback":
                left -= len(messages)
            if is_certain:
                earlier = [each for each in messages if each.kind in _KEYS]

    def _cancellations(self) -> Iterator[Batch]:
        """Each comes a few batches after its message, so some are early, some too late, and some race."""
        waiting, self._to_cancel = self._to_cancel, []
        for each in waiting:
            if self._random.random() < 0.2:
                yield Batch([each], "cancel")
            else:
                self._to_cancel.append(each)

    def _next(self, allows_follow_ups: bool) -> Message:
        kinds = list(_WEIGHTS if allows_follow_ups else _KEYS)
        weights = [_WEIGHTS[kind] ** (0.4 if self._is_small else 1) for kind in kinds]
        kind = self._random.choices(kinds, weights)[0]
        cents, tenant = self._random.randrange(1, 100_000), self._random.choice(TENANTS)
        if kind in _KEYS:
            index = self._random.randrange(5 if self._is_small else _KEYS[kind])
            if index % 50:  # Most keys belong to one tenant. The others change it from message to message.
                tenant = TENANTS[index % len(TENANTS)]
            key = f"{self._sender}{kind}{index}"
            self._numbers[key] += 1
            return Message(kind, key, self._numbers[key], cents, tenant, self._behaviour(kind))
        self._numbers[kind] += 1
        first = Message(kind, f"{self._sender}{kind}{self._numbers[kind]}", 1, cents, tenant)
        if kind in ("reminder", "trip") and self._random.random() < 0.5:
            self._to_cancel.append(first)
        elif kind in ("refund", "trip"):
            self._follow_ups.append(first._replace(kind="approval" if kind == "refund" else "confirmation"))
        elif kind == "line":
            self._follow_ups += [first._replace(number=number, cents=cents + number) for number in (4, 2, 3)]
        return first

    def _behaviour(self, kind: str) -> str:
        if kind not in _BEHAVIOURS:
            return ""
        slow, flaky = _BEHAVIOURS[kind]
        if self._is_small:
            slow, flaky = slow and 0.15, 0.04
        return self._random.choices(["slow", "flaky", ""], [slow, flaky, 1 - slow - flaky])[0]


def floods(messages: int, size: int = 1000) -> Iterator[Batch]:
    """Backlogs of one tenant and of one key in turn. Each ends with one message of somebody else's."""
    for number in count():
        if number % 2:
            flood = [Message("report", f"flood{number}", each + 1, 1, "initech") for each in range(size)]
        else:
            flood = [Message("report", f"flood{number}-{each}", 1, 1, "acme") for each in range(size)]
        yield Batch(
            [*flood, Message("report", f"quiet{number}", 1, 1, "initech" if number % 2 else "globex")]
        )
        if (number + 1) * size >= messages:
            return
