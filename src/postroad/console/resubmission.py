"""Makes a form that is sent twice, as by a double click, act once.

Each page has a random `page_id` in its forms. The first request with that id and content acts, and leaves its
redirect in the store. A second waits for that redirect and gets it too, whichever web process it reaches.
"""

import hashlib
import time
from contextlib import suppress

import msgspec
from starlette.responses import RedirectResponse, Response

from postroad.console.context import RequestContext, View
from postroad.core.errors import StoreError
from postroad.operations.api import console_state

_KEPT = 3600.0  # seconds
_TIMEOUT, _POLL_INTERVAL = 20.0, 0.05


def act_once(view: View, ctx: RequestContext) -> Response:
    if not ctx.form_field("page_id"):  # A program that uses a bearer token has no page.
        return view(ctx)
    fields = [(name, value) for name, value in ctx.form.multi_items() if isinstance(value, str)]
    name = f"form {hashlib.sha256(repr((ctx.current_url(), fields)).encode()).hexdigest()}"
    state, deadline = console_state(ctx.api), time.monotonic() + _TIMEOUT
    while not state.add(name, "", _KEPT):
        if saved := state.get(name):
            location, notice, tone = msgspec.json.decode(saved)
            return ctx.with_notice(
                RedirectResponse(location, 303), f"{notice} It was sent twice, and done once.", tone
            )
        if time.monotonic() > deadline:
            return ctx.redirect(
                "That was sent twice, and the first is still under way.", "/activity", tone="warn"
            )
        time.sleep(_POLL_INTERVAL)
    response = None
    try:
        return (response := view(ctx))
    finally:
        with suppress(StoreError):  # The action's own outcome matters more.
            if isinstance(response, RedirectResponse):
                state.set(
                    name, msgspec.json.encode([response.headers["location"], *ctx.notice]).decode(), _KEPT
                )
            else:  # It was refused, or changes nothing, so it may be sent again.
                state.delete(name)
