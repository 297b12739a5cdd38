"""The page of what is waiting, and the actions on it."""

from starlette.responses import Response

from postroad.console.context import RequestContext, View


def waiting(ctx: RequestContext) -> Response:
    subscription = ctx.param("subscription") or None
    return ctx.page(
        "waiting",
        waits=ctx.api.waiting.messages(subscription),
        openings=ctx.api.waiting.openings(subscription),
    )


PAGES: dict[str, View] = {"/waiting": waiting}
ACTIONS: dict[str, View] = {}
