"""The read-only pages."""

from datetime import UTC, datetime, timedelta
from typing import get_args

from starlette.responses import Response

from postroad.console.context import RequestContext
from postroad.console.drawing import charts, flow_map
from postroad.console.rendering import MAX_TEXT_LENGTH
from postroad.core.messages.delivery import Reason
from postroad.operations import NotFound
from postroad.operations.dead.dry_run import WARNING
from postroad.operations.dead.letters import Detail
from postroad.operations.reports.history import Trace
from postroad.operations.reports.messages import Message

_PAGE_SIZE = 50
_DEFAULT_MINUTES = 30
_MAX_INDENT = 8


def overview(ctx: RequestContext) -> Response:
    flow = ctx.api.overview.flow()
    return ctx.page(
        "overview",
        flow=flow,
        map=flow_map.draw(flow),
        groups=ctx.api.dead.groups() if any(each.dead for each in ctx.status.subscriptions) else [],
        **chart_values(ctx, None),
    )


def chart_values(ctx: RequestContext, subscription: str | None) -> dict[str, object]:
    points = ctx.api.overview.series(ctx.number("minutes") or _DEFAULT_MINUTES, subscription)
    return {"minutes": len(points), "throughput": charts.throughput(points), "lag": charts.lag(points)}


def dead(ctx: RequestContext) -> Response:
    groups = ctx.api.dead.groups(ctx.param("subscription") or None)
    until = _bulk_cutoff([group.last_at for group in groups])
    return ctx.page("dead", groups=groups, until=until, paced_retries=ctx.shared.paced_retries.recent)


def letters(ctx: RequestContext) -> Response:
    page = ctx.api.dead.page(ctx.selection(), ctx.param("after") or None, _PAGE_SIZE)
    filters = {"until": _bulk_cutoff([each.died_at for each in page.letters]), **ctx.filters}
    return ctx.page("letters", page=page, filters=filters, reasons=get_args(Reason))


def _bulk_cutoff(deaths: list[datetime]) -> str:
    """Return a bulk action's `until`, which excludes letters that die after the page is rendered."""
    return (max([datetime.now(UTC), *deaths]) + timedelta(milliseconds=1)).isoformat()


def letter(ctx: RequestContext) -> Response:
    return letter_page(ctx, ctx.api.dead.show(ctx.param("ref")))


def letter_page(ctx: RequestContext, letter: Detail, code: int = 200, **outcome: object) -> Response:
    body, bus = letter.content.body, ctx.shared.bus
    return ctx.page(
        "letter",
        code,
        letter=letter,
        is_editable=body.form in ("json", "text", "none") and len(body.text) <= MAX_TEXT_LENGTH,
        can_dry_run=bus is not None and bus.name == letter.bus,
        warning=WARNING,
        **{"draft": body.text, "refusal": None, "dry_run": None, **outcome},
    )


def search(ctx: RequestContext) -> Response:
    text = ctx.param("q")
    found = ctx.api.search(text, ctx.number("before"), _PAGE_SIZE) if text else None
    if (
        found and not found.messages and text.strip() not in (text, "")
    ):  # It may have been pasted with spaces.
        text = text.strip()
        found = ctx.api.search(text, ctx.number("before"), _PAGE_SIZE)
    openings = ctx.api.waiting.openings(key=text) if text else []
    return ctx.page("search", text=text, found=found, openings=openings)


def trace(ctx: RequestContext) -> Response:
    trace = ctx.api.trace(ctx.param("id"))
    own = [message for message in trace.messages if message.id == trace.id]
    if not own:
        raise NotFound("the message has just passed its retention")
    shown = next((each for each in trace.messages if each.number == ctx.number("number")), own[-1])
    return ctx.page("trace", trace=trace, tree=_tree(trace), shown=shown, content=ctx.api.content(shown))


def _tree(trace: Trace) -> list[tuple[int, Message]]:
    """List the messages depth first, each after its cause and with its depth."""
    effects = trace.effects()
    rows, pending = [], [(0, message) for message in reversed(effects.get(None, []))]
    while pending:
        depth, message = pending.pop()
        rows.append((min(depth, _MAX_INDENT), message))
        pending += [(depth + 1, effect) for effect in reversed(effects.get(message.number, []))]
    return rows


def workers(ctx: RequestContext) -> Response:
    return ctx.page("workers", workers=ctx.api.overview.workers())


def activity(ctx: RequestContext) -> Response:
    actions = ctx.api.actions(ctx.number("before"), _PAGE_SIZE + 1)
    older = actions[_PAGE_SIZE - 1].number if len(actions) > _PAGE_SIZE else None
    return ctx.page("activity", actions=actions[:_PAGE_SIZE], older=older)
