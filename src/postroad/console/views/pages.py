"""The read-only pages."""

from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import get_args

from starlette.responses import Response

from postroad.console import paced_retries
from postroad.console.context import RequestContext
from postroad.console.drawing import charts, flow_map
from postroad.console.rendering import MAX_TEXT_LENGTH
from postroad.core.messages.delivery import Reason
from postroad.operations import NotFound, Operations
from postroad.operations.api import console_state
from postroad.operations.dead.dry_run import WARNING
from postroad.operations.dead.letters import Detail
from postroad.operations.dead.selection import REF
from postroad.operations.reports.flow import FlowMap
from postroad.operations.reports.messages import SearchResult
from postroad.operations.reports.overview import Point
from postroad.operations.services import combined_flow, combined_series, newest_first

_PAGE_SIZE = 50
_DEFAULT_MINUTES = 30
_MAX_INDENT = 8
_MESSAGES_OF_ACTION = 500


def overview(ctx: RequestContext) -> Response:
    def read(api: Operations) -> tuple[FlowMap, list[Point]]:
        return api.overview.flow(), api.overview.series(ctx.number("minutes") or _DEFAULT_MINUTES)

    flows, series = zip(*ctx.services.each(read)[0].values(), strict=True)
    flow, statuses = combined_flow(flows), ctx.statuses[0]
    with_dead = [key for key, status in statuses.items() if any(each.dead for each in status.subscriptions)]
    groups = [(key, group) for key in with_dead for group in ctx.services.stores[key].dead.groups()]
    return ctx.page(
        "overview",
        status=ctx.total_status,
        flow=flow,
        map=flow_map.draw(flow),
        groups=sorted(groups, key=lambda each: -each[1].held),
        **_drawn(combined_series(series)),
    )


def chart_values(ctx: RequestContext, subscription: str | None) -> dict[str, object]:
    return _drawn(ctx.api.overview.series(ctx.number("minutes") or _DEFAULT_MINUTES, subscription))


def _drawn(points: list[Point]) -> dict[str, object]:
    return {"minutes": len(points), "throughput": charts.throughput(points), "lag": charts.lag(points)}


def dead(ctx: RequestContext) -> Response:
    groups = ctx.api.dead.groups(ctx.param("subscription") or None)
    until = _bulk_cutoff([group.last_at for group in groups])
    return ctx.page(
        "dead", groups=groups, until=until, paced_retries=paced_retries.recent(console_state(ctx.api))
    )


def letters(ctx: RequestContext) -> Response:
    page = ctx.api.dead.page(ctx.selection(), ctx.param("after") or None, _PAGE_SIZE)
    filters = {"until": _bulk_cutoff([each.died_at for each in page.letters]), **ctx.filters}
    return ctx.page("letters", page=page, filters=filters, reasons=get_args(Reason))


def _bulk_cutoff(deaths: list[datetime]) -> str:
    """Return a bulk action's `until`, which excludes letters that die after the page is rendered."""
    return (max([datetime.now(UTC), *deaths]) + timedelta(milliseconds=1)).isoformat()


def letter(ctx: RequestContext) -> Response:
    ref = ctx.api.dead.latest(ctx.param("ref"))
    try:
        found = ctx.api.dead.show(ref)
    except NotFound:
        if not (parts := REF.fullmatch(ref)):
            raise
        message = ctx.api.message(int(parts[1]))
        return ctx.redirect("It is no longer a dead letter.", "/trace", tone="warn", id=message.id)
    return letter_page(ctx, found)


def letter_page(ctx: RequestContext, letter: Detail, code: int = 200, **outcome: object) -> Response:
    body = letter.content.body
    return ctx.page(
        "letter",
        code,
        letter=letter,
        is_editable=body.form in ("json", "text", "none") and len(body.text) <= MAX_TEXT_LENGTH,
        can_dry_run=ctx.shared.bus(letter.bus, ctx.api.store) is not None,
        warning=WARNING,
        **{"draft": body.text, "refusal": None, "dry_run": None, "is_outdated": False, **outcome},
    )


def search(ctx: RequestContext) -> Response:
    """With `before`, it goes on in one store."""
    text, before = ctx.param("q"), ctx.number("before")

    def matches(text: str) -> tuple[dict[str, SearchResult], list[str]]:
        if before is not None:
            return {ctx.store: ctx.api.search(text, before, _PAGE_SIZE)}, []
        return ctx.services.each(lambda api: api.search(text, None, _PAGE_SIZE)) if text else ({}, [])

    found, unavailable = matches(text)
    if text.strip() not in (text, "") and not any(each.messages for each in found.values()):
        found, unavailable = matches(text := text.strip())  # It may have been pasted with spaces.
    return ctx.page(
        "search",
        status=ctx.total_status,
        text=text,
        messages=newest_first({key: each.messages for key, each in found.items()}),
        older=[(key, each.older) for key, each in found.items() if each.older],
        openings=[
            (key, rows) for key in found if (rows := ctx.services.stores[key].waiting.openings(key=text))
        ],
        unavailable=unavailable,
    )


def trace(ctx: RequestContext) -> Response:
    trace = ctx.services.trace(ctx.param("id"))
    own = [message for message in trace.messages if message.id == trace.id]
    if not own:
        raise NotFound("the message has just passed its retention")
    chosen = ctx.store, ctx.number("number")
    shown = next((each for each in trace.messages if (each.store, each.number) == chosen), own[-1])
    ctx.store = shown.store
    tree = [(each.store, (min(depth, _MAX_INDENT), each)) for depth, each in trace.tree()]
    values = {"trace": trace, "tree": tree, "shown": shown, "content": ctx.api.content(shown)}
    return ctx.page("trace", status=ctx.total_status, **values)


def workers(ctx: RequestContext) -> Response:
    by_store, _ = ctx.services.each(lambda api: api.overview.workers())
    return ctx.page("workers", status=ctx.total_status, workers=list(chain(*by_store.values())))


def activity(ctx: RequestContext) -> Response:
    actions = ctx.api.actions(ctx.number("before"), _PAGE_SIZE + 1)
    older = actions[_PAGE_SIZE - 1].number if len(actions) > _PAGE_SIZE else None
    return ctx.page("activity", actions=actions[:_PAGE_SIZE], older=older)


def action(ctx: RequestContext) -> Response:
    number = ctx.number("number") or 0
    found = ctx.api.actions(number + 1, 1, _MESSAGES_OF_ACTION)
    if not found or found[0].number != number:
        raise NotFound("there is no such action")
    return ctx.page("action", action=found[0])
