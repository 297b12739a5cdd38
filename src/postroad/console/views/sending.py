"""The page on which an operator sends a message."""

import msgspec
from starlette.responses import Response

from postroad.console.context import RequestContext
from postroad.core.messages.envelope import Headers
from postroad.operations import NotFound, Refused

_FIELDS = "body", "id", "correlation_id", "tenant", "headers"


def page(ctx: RequestContext, code: int = 200, refusal: str | None = None) -> Response:
    channels = ctx.api.stuck.sendable()
    chosen = next((each for each in channels if each.channel == ctx.param("channel")), None)
    draft = {name: ctx.form_field(name) for name in _FIELDS}
    if chosen and refusal is None:
        draft["body"] = msgspec.json.format(msgspec.json.encode(chosen.blank)).decode()
    return ctx.page("send", code, channels=channels, chosen=chosen, draft=draft, refusal=refusal)


def send(ctx: RequestContext) -> Response:
    try:
        id = ctx.operator_api.stuck.send(
            ctx.param("channel"),
            ctx.form_field("body").encode(errors="replace"),
            id=ctx.form_field("id").strip() or None,
            correlation_id=ctx.form_field("correlation_id").strip() or None,
            tenant=ctx.form_field("tenant").strip() or None,
            headers=_headers(ctx.form_field("headers")),
        )
    except (NotFound, Refused) as error:
        return page(ctx, 400, str(error))
    return ctx.redirect("Sent.", "/trace", id=id)


def _headers(text: str) -> Headers:
    try:
        return msgspec.json.decode(text.strip() or "{}", type=dict[str, str | int | bool])
    except ValueError:
        raise Refused(
            'the headers must be a JSON object of plain values, such as {"region": "north"}'
        ) from None
