"""Watches a channel by polling the log. It subscribes to nothing, so it cannot block any message."""

import time
from collections import deque
from collections.abc import Iterator

import msgspec

from postroad.core.messages import topics
from postroad.operations.access import Access
from postroad.operations.reports.messages import Content, Message, MessageView

_POLL_INTERVAL = 0.2
_MAX_ADVANCE = 2000  # message numbers for each poll
# A message can commit after one with a higher number, so each poll reads the latest numbers again.
_LOOK_BACK_SECONDS, _LOOK_BACK_NUMBERS = 10.0, 20_000


class TailedMessage(msgspec.Struct):
    """A message that `Operations.tail` has seen.

    Attributes:
        message: The message.
        content: Its body and headers.
    """

    message: Message
    content: Content


def tail(access: Access, topic: str) -> Iterator[TailedMessage | None]:
    topics.check_topic(topic)
    with access.reader() as reader:
        last = reader.messages.newest()
    polls = deque([(time.monotonic(), last)])  # when each recent poll ran, and the number that it reached
    seen: set[int] = set()
    yield None
    while True:
        while len(polls) > 1 and polls[1][0] < time.monotonic() - _LOOK_BACK_SECONDS:
            polls.popleft()
        after = max(polls[0][1], last - _LOOK_BACK_NUMBERS)
        with access.reader() as reader:
            newest = reader.messages.newest()
            last = max(last, min(newest, last + _MAX_ADVANCE))
            matching = reader.messages.on_topic(topic, after, last)
            new = MessageView(reader).messages(matching - seen)
        seen = matching
        polls.append((time.monotonic(), last))
        for message in new.values():
            with access.reader() as reader:
                content = MessageView(reader).content(message)
            yield TailedMessage(message, content)
        if not new:
            yield None
        if last >= newest:
            time.sleep(_POLL_INTERVAL)
