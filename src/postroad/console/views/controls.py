"""Actions on a subscription: the control bus."""

from starlette.responses import Response

from postroad.console.context import RequestContext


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
