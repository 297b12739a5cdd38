"""The pages of what is waiting, and the actions on it."""

from collections.abc import Callable
from contextlib import suppress

from starlette.responses import RedirectResponse, Response

from postroad.console.context import RequestContext, View
from postroad.operations import NotFound, Refused
from postroad.operations.wording import counted

_PAGE_SIZE = 50

_CONFIRMED_SHOWN = 50


def waiting(ctx: RequestContext) -> Response:
    api, subscription, text = ctx.api.waiting, ctx.param("subscription") or None, ctx.param("find").strip()
    if text:
        found = {"awaited": api.find(text, subscription), "openings": api.openings(subscription, text)}
        return ctx.page("waiting", text=text, more_awaited=None, more_openings=None, **found)
    waits, page = api.messages(subscription, _PAGE_SIZE), api.openings_page(subscription, None, _PAGE_SIZE)
    is_grouped = waits.is_cut or any(each.count > 1 for each in waits.awaited)
    return ctx.page(
        "waiting",
        text="",
        awaited=waits.awaited,
        more_awaited=ctx.url("/waiting/messages", subscription=subscription) if is_grouped else None,
        openings=page.openings,
        more_openings=page.next and ctx.url("/waiting/open", subscription=subscription, after=page.next),
    )


def messages(ctx: RequestContext) -> Response:
    page = ctx.api.waiting.page(
        ctx.param("subscription") or None, ctx.param("wait"), ctx.param("after"), _PAGE_SIZE
    )
    return ctx.page("waiting_list", awaited=page.awaited, openings=None, next=page.next)


def openings(ctx: RequestContext) -> Response:
    page = ctx.api.waiting.openings_page(ctx.param("subscription") or None, ctx.param("after"), _PAGE_SIZE)
    return ctx.page("waiting_list", awaited=None, openings=page.openings, next=page.next)


def _action(act: Callable[[RequestContext, str], str]) -> View:
    """Leads back to the page of the form, which then shows how things stand, also after a refusal."""

    def view(ctx: RequestContext) -> Response:
        try:
            notice, tone = act(ctx, ctx.param("target")), "good"
        except (NotFound, Refused) as error:
            notice, tone = f"Not done: {error}.", "warn"
        has_own_page = "referer" in ctx.request.headers and act is not _cancel_conversation
        back = ctx.referring_page() if has_own_page else ctx.url("/waiting")
        return ctx.with_notice(RedirectResponse(back, 303), notice, tone)

    return view


def conversation(ctx: RequestContext) -> Response:
    """The confirmation before a conversation is cancelled. Unrelated messages may share its id."""
    numbers = ctx.api.control.would_cancel(id := ctx.param("id"))
    shown = []
    for number in numbers[:_CONFIRMED_SHOWN]:
        with suppress(NotFound):  # It has just been pruned.
            shown.append(ctx.api.message(number))
    return ctx.page("conversation", id=id, count=len(numbers), messages=shown)


def _cancel_conversation(ctx: RequestContext, id: str) -> str:
    count = ctx.operator_api.control.cancel(correlation_id=id)
    return (
        f"Withdrew {counted(count, 'message')}. The conversation's processes and workflows are being stopped."
    )


_ACTS: dict[str, Callable[[RequestContext, str], str]] = {
    "run-now": lambda ctx, ref: ctx.operator_api.stuck.run_now(ref),
    "give-up": lambda ctx, ref: ctx.operator_api.stuck.give_up(ref, ctx.param("awaits") or None),
    "cancel": lambda ctx, ref: ctx.operator_api.stuck.cancel(ref, with_dead=False),
    "cancel-conversation": _cancel_conversation,
    "close": lambda ctx, ref: ctx.operator_api.stuck.close_group(ref),
    "skip": lambda ctx, ref: ctx.operator_api.stuck.skip_gap(ref),
    "fire": lambda ctx, ref: ctx.operator_api.stuck.fire_timer(ref, ctx.param("timer") or None),
    "abort": lambda ctx, ref: ctx.operator_api.stuck.abort(ref),
    "force-abort": lambda ctx, ref: ctx.operator_api.stuck.abort(ref, force=True),
}
ACTIONS = {name: _action(act) for name, act in _ACTS.items()}
