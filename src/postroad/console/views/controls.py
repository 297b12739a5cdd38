"""A subscription's page, and the actions on it: the control bus."""

from starlette.responses import Response

from postroad.console.context import RequestContext
from postroad.console.views.pages import chart_values
from postroad.operations import NotFound, Refused


def subscription(ctx: RequestContext) -> Response:
    name, nodes = ctx.param("name"), ctx.api.overview.flow().nodes
    charts = chart_values(ctx, name)  # This also refuses an unknown name.
    node = next((each for each in nodes if name in (each.id, each.status.name)), None)
    if node is None:
        raise NotFound(f"there is no subscription {name!r}")
    own, control = node.status, ctx.api.control
    detours = control.detours()
    detour = next((each for each in detours if (each.bus, each.subscription) == (own.bus, own.name)), None)
    return ctx.page(
        "subscription",
        node=node,
        groups=ctx.api.dead.groups(node.id) if own.dead else [],
        detour=detour,
        filtered=next((each for each in detours if (each.via_bus, each.via) == (own.bus, own.name)), None),
        filter=detour and next((each for each in nodes if each.id == f"{detour.via_bus}/{detour.via}"), None),
        filters=[] if detour else control.filters_for(node.id),
        **charts,
    )


def _redirect_back(ctx: RequestContext, notice: str) -> Response:
    return ctx.redirect(notice, "/subscription", name=ctx.param("name"))


def pause(ctx: RequestContext) -> Response:
    if not ctx.operator_api.control.pause(ctx.param("name")):
        return _redirect_back(ctx, "It was paused already.")
    return _redirect_back(ctx, "Paused. What is running finishes, and messages are still accepted.")


def resume(ctx: RequestContext) -> Response:
    has_changed = ctx.operator_api.control.resume(ctx.param("name"))
    return _redirect_back(ctx, "Resumed." if has_changed else "It was not paused.")


def trigger(ctx: RequestContext) -> Response:
    ctx.operator_api.control.trigger(ctx.param("name"))
    return _redirect_back(ctx, "A tick is queued, beside the usual ones.")


def limit(ctx: RequestContext) -> Response:
    kinds = {"concurrency": int, "rate": float}
    limits = {name: ctx.number(name, kind) for name, kind in kinds.items() if name in ctx.form}
    if not ctx.operator_api.control.set_limits(ctx.param("name"), **limits):
        return _redirect_back(ctx, "It had these limits already.")
    return _redirect_back(ctx, "Set. It applies to all workers, and across restarts.")


def add_detour(ctx: RequestContext) -> Response:
    ctx.operator_api.control.add_detour(ctx.param("name"), ctx.form_field("via"))
    return _redirect_back(ctx, f"Its new messages now pass through {ctx.form_field('via')} first.")


def end_detour(ctx: RequestContext) -> Response:
    vias = [
        each.via
        for each in ctx.api.control.detours()
        if f"{each.bus}/{each.subscription}" == ctx.param("name")
    ]
    if vias and ctx.param("via") not in ("", *vias):
        raise Refused(f"it now has another detour, through {vias[0]}, so nothing was changed")
    return _redirect_back(ctx, str(ctx.operator_api.control.remove_detour(ctx.param("name"))))
