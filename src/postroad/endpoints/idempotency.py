"""The `Idempotency-Key` of a request that a handler makes."""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import httpx

from postroad.core.signals import Reject
from postroad.core.turn import Turn, current_turn

KEY_HEADER = "idempotency-key"


@dataclass
class _Calls:
    counts: Counter[str] = field(default_factory=Counter)
    failed: dict[object, str] = field(default_factory=dict)  # a handler's own second try keeps the key


_calls: WeakKeyDictionary[Turn, _Calls] = WeakKeyDictionary()


@contextmanager
def keyed(request: httpx.Request) -> Iterator[None]:
    """Give a request a key that is the same on every run of the message, whatever its body says.

    The message's id alone would make a second call, or another subscription's, look like a repeat.
    """
    turn = current_turn.get()
    if turn is None or request.method in ("GET", "HEAD", "OPTIONS") or KEY_HEADER in request.headers:
        yield
        return
    if turn.members:
        raise Reject("a batch changes from run to run, so give its request an Idempotency-Key header")
    calls = _calls.setdefault(turn, _Calls())
    target = f"{request.method} {request.url.netloc.decode()}{request.url.path}"
    body = request.content if isinstance(request.stream, httpx.ByteStream) else None
    whole = target, request.url.query, body
    if (key := calls.failed.pop(whole, None)) is None:
        calls.counts[target] += 1
        message, scope = turn.delivery, turn.scope
        parts = scope.bus, scope.subscription.name, message.channel, message.source, message.id, target
        key = str(uuid.uuid5(uuid.NAMESPACE_URL, "\0".join([*parts, str(calls.counts[target])])))
    request.headers[KEY_HEADER] = key
    try:
        yield
    except BaseException:
        calls.failed[whole] = key
        raise
