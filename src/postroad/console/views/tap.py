"""A channel's messages as they are accepted, streamed to the page as server-sent events."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from starlette.responses import Response, StreamingResponse

from postroad.console.context import RequestContext
from postroad.console.rendering import TEMPLATES
from postroad.core.errors import StoreError
from postroad.operations.reports.tail import TailedMessage

_UNBUFFERED = {"x-accel-buffering": "no"}  # nginx would hold the events back.
_MAX_PER_SECOND = 50  # Nobody can read more, and sending more would make the stream fall behind.


def page(ctx: RequestContext) -> Response:
    if channel := ctx.param("channel").strip():
        next(ctx.api.tail(channel))  # Refuse a bad name now, while the page can still show the reason.
    return ctx.page("tap", channel=channel, channels=ctx.api.overview.flow().channels)


def events(ctx: RequestContext) -> Response:
    stream = _stream(ctx, ctx.param("channel"))
    return StreamingResponse(
        chain([next(stream)], _until_outage(stream)), headers=_UNBUFFERED, media_type="text/event-stream"
    )


def _until_outage(stream: Iterator[str]) -> Iterator[str]:
    """The page connects again when the stream ends."""
    with suppress(StoreError):
        yield from stream


def _stream(ctx: RequestContext, channel: str) -> Iterator[str]:
    tail, second, shown = ctx.api.tail(channel), 0, 0
    while True:
        seen = next(tail)
        if (now := int(time.monotonic())) != second:
            second, shown = now, 0
            if not ctx.is_signed_in():
                return
        if seen is None:
            yield ":\n\n"  # A keepalive, which lets the server notice a client that has left.
        elif (shown := shown + 1) < _MAX_PER_SECOND:
            yield _event(ctx, seen)
        else:
            yield _event(ctx, None)
            time.sleep(1)
            tail = ctx.api.tail(channel)


def _event(ctx: RequestContext, seen: TailedMessage | None) -> str:
    html = TEMPLATES.get_template("tap_event.html").render(seen=seen, url=ctx.url)
    return "".join(f"data: {line}\n" for line in html.splitlines()) + "\n"
