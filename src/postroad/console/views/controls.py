"""A subscription's page, and the actions on it: the control bus."""

from starlette.responses import Response

from postroad.console.context import RequestContext, View
from postroad.console.views.pages import chart_values
from postroad.operations import NotFound


def subscription(ctx: RequestContext) -> Response:
    name, nodes = ctx.param("name"), ctx.api.overview.flow().nodes
    charts = chart_values(ctx, name)  # This also refuses an unknown name.
    node = next((each for each in nodes if name in (each.id, each.status.name)), None)
    if node is None:
        raise NotFound(f"there is no subscription {name!r}")
    own, detours = node.status, ctx.api.control.detours()
    return ctx.page(
        "subscription",
        node=node,
        others=[each for each in nodes if each is not node and len(each.sends) == 1],
        groups=ctx.api.dead.groups(node.id) if own.dead else [],
        detour=next((each for each in detours if (each.bus, each.subscription) == (own.bus, own.name)), None),
        **charts,
    )


def _redirect_back(ctx: RequestContext, notice: str) -> Response:
    return ctx.redirect(notice, "/subscription", name=ctx.param("name"))


def pause(ctx: RequestContext) -> Response:
    ctx.operator_api.control.pause(ctx.param("name"))
    return _redirect_back(ctx, "Paused. What is running finishes, and messages are still accepted.")


def resume(ctx: RequestContext) -> Response:
    ctx.operator_api.control.resume(ctx.param("name"))
    return _redirect_back(ctx, "Resumed.")


def trigger(ctx: RequestContext) -> Response:
    ctx.operator_api.control.trigger(ctx.param("name"))
    return _redirect_back(ctx, "A tick is queued, beside the usual ones.")


def limit(ctx: RequestContext) -> Response:
    control, name = ctx.operator_api.control, ctx.param("name")
    if "concurrency" in ctx.form:
        control.set_concurrency(name, ctx.number("concurrency"))
    if "rate" in ctx.form:
        control.set_rate(name, ctx.number("rate", float))
    return _redirect_back(ctx, "Set. It applies to all workers, and across restarts.")


def add_detour(ctx: RequestContext) -> Response:
    ctx.operator_api.control.add_detour(ctx.param("name"), ctx.form_field("via"))
    return _redirect_back(ctx, f"Its messages now pass through {ctx.form_field('via')} first.")


def end_detour(ctx: RequestContext) -> Response:
    ctx.operator_api.control.remove_detour(ctx.param("name"))
    return _redirect_back(ctx, "Ended the detour.")


PAGES: dict[str, View] = {"/subscription": subscription}
ACTIONS: dict[str, View] = {
    "/subscription/pause": pause,
    "/subscription/resume": resume,
    "/subscription/trigger": trigger,
    "/subscription/limit": limit,
    "/subscription/detour": add_detour,
    "/subscription/detour/end": end_detour,
}
