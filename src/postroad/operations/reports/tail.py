"""Watches a channel live, by reading the log. It subscribes to nothing, so it cannot hold anything up."""

import time
from collections import deque
from collections.abc import Iterator

import msgspec

from postroad.core.messages import topics
from postroad.operations.access import Access
from postroad.operations.reports.messages import Content, Log, Message

_BETWEEN = (
    "select seq, channel from postroad.message where seq > :after and seq <= :last and channel like :like"
)

_POLL = 0.2
_STEP = 2000
# Numbers commit out of order, so each look goes over the latest ones again.
_LOOK_BACK_SECONDS, _LOOK_BACK_NUMBERS = 10.0, 20_000


class Seen(msgspec.Struct):
    message: Message
    content: Content


def tail(access: Access, topic: str) -> Iterator[Seen | None]:
    """Endless. It gives None once it is watching, and again after each look that found nothing new."""
    like = topics.rough_like(topics.check_topic(topic))
    with access.reading() as sql:
        last = Log(sql).newest()
    marks, seen = deque([(time.monotonic(), last)]), set[int]()
    yield None
    while True:
        while len(marks) > 1 and marks[1][0] < time.monotonic() - _LOOK_BACK_SECONDS:
            marks.popleft()
        after = max(marks[0][1], last - _LOOK_BACK_NUMBERS)
        with access.reading() as sql:
            log = Log(sql)
            newest = log.newest()
            last = max(last, min(newest, last + _STEP))
            rows = sql(_BETWEEN, after=after, last=last, like=like)
            fresh = log.messages(
                seq for seq, channel in rows if seq not in seen and topics.matches(topic, channel)
            )
        seen = {seq for seq, _ in rows}
        marks.append((time.monotonic(), last))
        for message in fresh:
            with access.reading() as sql:
                content = Log(sql).content(message)
            yield Seen(message, content)
        if not fresh:
            yield None
        if last >= newest:
            time.sleep(_POLL)
