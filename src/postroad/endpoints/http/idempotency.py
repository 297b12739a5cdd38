"""The `Idempotency-Key` of a request that a handler makes."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import httpx

from postroad.core.runs.context import idempotency_key
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork, current_work

KEY_HEADER = "idempotency-key"


@dataclass
class _Calls:
    counts: Counter[str] = field(default_factory=Counter)
    # Failed requests' keys, which are reused if the handler retries a request itself.
    failed: dict[object, str] = field(default_factory=dict)


_calls: WeakKeyDictionary[UnitOfWork, _Calls] = WeakKeyDictionary()


def unquoted(value: str) -> str:
    """The text of a header's value that may be a quoted string."""
    if re.fullmatch(r'"(?:[^"\\]|\\.)*+"', value):
        return re.sub(r"\\(.)", r"\1", value[1:-1])
    return value


@contextmanager
def with_idempotency_key(request: httpx.Request) -> Iterator[None]:
    """Give a request a key that is the same on every run of the message, even if its body differs.

    With only the message's id, a second call or another subscription's call would look like a duplicate.
    """
    work = current_work.get()
    if work is None or request.method in ("GET", "HEAD", "OPTIONS") or KEY_HEADER in request.headers:
        yield
        return
    if work.members:
        raise Reject("a batch changes from run to run, so give its request an Idempotency-Key header")
    calls = _calls.setdefault(work, _Calls())
    target = f"{request.method} {request.url.netloc.decode()}{request.url.path}"
    body = request.content if isinstance(request.stream, httpx.ByteStream) else None
    identity = target, request.url.query, body
    if (key := calls.failed.pop(identity, None)) is None:
        calls.counts[target] += 1
        key = idempotency_key(work.scope.first_name, work.delivery, target, str(calls.counts[target]))
    request.headers[KEY_HEADER] = f'"{key}"'  # The IETF's draft makes it a quoted string.
    try:
        yield
    except BaseException:
        calls.failed[identity] = key
        raise
