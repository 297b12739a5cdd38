"""A channel's messages as they are accepted, streamed to the page as server-sent events."""

import time
from collections.abc import Iterator
from itertools import chain

from starlette.responses import Response, StreamingResponse

from postroad.console.rendering import TEMPLATES
from postroad.console.visit import Visit
from postroad.operations.reports.tail import Seen

_MOST_A_SECOND = 50  # nobody reads more, and the stream ends up only further behind


def page(visit: Visit) -> Response:
    if channel := visit.asked("channel").strip():
        next(visit.api.tail(channel))  # a bad name is refused here, where the reason can be shown
    return visit.page("tap", channel=channel, channels=visit.api.overview.flow().channels)


def events(visit: Visit) -> Response:
    stream = _stream(visit, visit.asked("channel"))
    return StreamingResponse(chain([next(stream)], stream), media_type="text/event-stream")


def _stream(visit: Visit, channel: str) -> Iterator[str]:
    tail, second, shown = visit.api.tail(channel), 0, 0
    while True:
        seen = next(tail)
        if (now := int(time.monotonic())) != second:
            second, shown = now, 0
        if seen is None:
            yield ":\n\n"  # so that a reader who has left is noticed
        elif (shown := shown + 1) < _MOST_A_SECOND:
            yield _event(visit, seen)
        else:
            yield _event(visit, None)
            time.sleep(1)
            tail = visit.api.tail(channel)


def _event(visit: Visit, seen: Seen | None) -> str:
    html = TEMPLATES.get_template("tapped.html").render(seen=seen, url=visit.url)
    return "".join(f"data: {line}\n" for line in html.splitlines()) + "\n"
