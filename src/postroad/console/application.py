"""The ASGI application. It authenticates every request before routing it to a view."""

import time
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from postroad.bus import Bus
from postroad.console.auth import SESSION_SECONDS, Authenticator, is_cross_site, is_same_secret
from postroad.console.context import RequestContext, SharedState, View
from postroad.console.paced_retries import PacedRetries
from postroad.console.rendering import CONTENT_SECURITY_POLICY
from postroad.console.views import controls, dead_letters, pages, secrets, stuck, tap
from postroad.console.views.metrics import metrics
from postroad.core.errors import PostroadError, StoreError
from postroad.operations import NoStore, NotFound, Operations
from postroad.stores.protocol import Store

MAX_FORM = 64 * 2**20
_MAX_SIGN_IN = 4096

_PAGES: dict[str, View] = {
    "/": pages.overview,
    "/dead": pages.dead,
    "/dead/letters": pages.letters,
    "/dead/letter": pages.letter,
    "/search": pages.search,
    "/trace": pages.trace,
    "/workers": pages.workers,
    "/activity": pages.activity,
    "/tap": tap.page,
    "/tap/events": tap.events,
    "/metrics": metrics,
    **controls.PAGES,
    **stuck.PAGES,
    **secrets.PAGES,
}
_ACTIONS: dict[str, View] = {
    "/dead/retry": dead_letters.retry,
    "/dead/discard": dead_letters.discard,
    "/dead/edit": dead_letters.edit,
    "/dead/dry-run": dead_letters.dry_run,
    "/dead/paced": dead_letters.start_paced,
    "/dead/paced/stop": dead_letters.stop_paced,
    "/dead/export": dead_letters.export,
    "/dead/import": dead_letters.import_letters,
    **controls.ACTIONS,
    **stuck.ACTIONS,
    **secrets.ACTIONS,
}
_HEADERS = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Console:
    """The web console and `/metrics`, as an ASGI application that can be mounted under any prefix.

    Args:
        store: A bus, a store or a store's URL. The default is `POSTROAD_STORE`. Dry runs need a bus.
        token: The token that allows viewing and actions. The default is `POSTROAD_CONSOLE_TOKEN`, or else
            a random token.
        read_only_token: The token that allows only viewing. The default is
            `POSTROAD_CONSOLE_READ_ONLY_TOKEN`, or else a random token.
        hosts: The host names to accept, in addition to `localhost`, `127.0.0.1` and `::1`.

    Attributes:
        token: The token in use for viewing and actions.
        read_only_token: The token in use for viewing only.

    Raises:
        DeclarationError: The two tokens are equal, or one is shorter than 16 characters, or contains a
            space or anything but printable ASCII.
    """

    def __init__(
        self,
        store: Bus | Store | str | None = None,
        *,
        token: str | None = None,
        read_only_token: str | None = None,
        hosts: Iterable[str] = (),
    ) -> None:
        self._auth = Authenticator(token, read_only_token, hosts)
        self.token, self.read_only_token = self._auth.token, self._auth.read_only_token
        self._shared = SharedState(store if isinstance(store, Bus) else Operations(store), PacedRetries())
        self._owns_store = not isinstance(store, Bus | Store)
        self.router = Router(
            [Route(path, self._endpoint(view), methods=["GET"]) for path, view in _PAGES.items()]
            + [Route(path, self._endpoint(view), methods=["POST"]) for path, view in _ACTIONS.items()],
            default=self._not_found,
        )

    def sign_in_url(self, address: str, read_only: bool = False) -> str:
        """Build a URL that signs a browser in.

        Args:
            address: The URL at which the console is served, including any prefix.
            read_only: Whether to use the read-only token.

        Returns:
            The URL. It contains the token, so treat it as a secret.
        """
        return f"{address.rstrip('/')}/?token={quote(self.read_only_token if read_only else self.token)}"

    def close(self) -> None:
        """Stop any rate-limited retries, and close the store if the console opened it from a URL."""
        self._shared.paced_retries.stop_all()
        if self._owns_store:
            self._shared.operations.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self.router(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                timing = {"server-timing": f"app;dur={1000 * (time.perf_counter() - started):.1f}"}
                MutableHeaders(scope=message).update(_HEADERS | timing)
            await send(message)

        response = await self._intercept(Request(scope, receive))
        await (response or self.router)(scope, receive, send_with_headers)

    async def _intercept(self, request: Request) -> Response | None:
        """Answer a request that is refused, or that signs in or out. Return None for any other request."""
        if not self._auth.is_allowed_host(request):
            remedy = "add it with --allow-host, or with Console(hosts=[...])"
            return PlainTextResponse(f"The console does not answer to this host name: {remedy}", 421)
        ctx, is_action = self._context(request), request.method not in ("GET", "HEAD")
        if is_action and is_cross_site(request):
            return PlainTextResponse("The console takes no action that another site asks for.", 403)
        if not is_action and "token" in request.query_params:
            return self._sign_in(ctx, request.query_params["token"])
        if is_action and "sign-in" in request.query_params:
            try:
                return self._sign_in(ctx, str((await _read_form(request, _MAX_SIGN_IN)).get("token", "")))
            except HTTPException:
                return self._sign_in(ctx, "")
        if ctx.caller is None:
            return ctx.sign_in_page()
        if is_action and "sign-out" in request.query_params:
            response = RedirectResponse(ctx.url("/"), 303)
            response.delete_cookie(self._auth.cookie, ctx.cookie_path)
            return response
        if is_action and not ctx.caller.may_act:
            return ctx.error_page(403, "Read-only", "This token is read-only. Sign in with the other one.")
        return None

    def _sign_in(self, ctx: RequestContext, offered: str) -> Response:
        if not (token := self._auth.matching_token(offered.strip())):
            return ctx.sign_in_page("That is not this console's token.")
        response = RedirectResponse(ctx.current_url(token=None, **{"sign-in": None}), 303)
        ctx.set_cookie(response, self._auth.cookie, self._auth.new_session(token), SESSION_SECONDS)
        return response

    def _context(self, request: Request) -> RequestContext:
        return RequestContext(self._shared, request, self._auth.caller(request))

    def _endpoint(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            ctx = self._context(request)
            if request.method != "POST":
                return await run_in_threadpool(_run_view, view, ctx)
            try:
                ctx.form = await _read_form(request, MAX_FORM)
                if not ctx.caller or not is_same_secret(ctx.caller.csrf_token, ctx.form_field("csrf_token")):
                    return ctx.error_page(403, "Not done", "The form is from an earlier sign-in: reload it.")
                return await run_in_threadpool(_run_view, view, ctx)
            except HTTPException as error:
                return ctx.error_page(error.status_code, "Not done", error.detail)
            finally:
                await request.close()

        return endpoint

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        page = self._context(Request(scope)).error_page(404, "Not found", "The console has no such page.")
        await page(scope, receive, send)


async def _read_form(request: Request, limit: int) -> FormData:
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or not length.isdecimal():
        raise HTTPException(411, "A form must state its length.")
    if len(length) > 12 or int(length) > limit:
        raise HTTPException(413, f"A form may have {limit // 2**20} MB: use `postroad dead` for more.")
    return await request.form(max_files=1, max_fields=20, max_part_size=limit)


def _run_view(view: View, ctx: RequestContext) -> Response:
    try:
        return view(ctx)
    except NoStore as error:
        return ctx.error_page(503, "No store yet", str(error), is_live=True)
    except StoreError as error:
        return ctx.error_page(503, "The store does not answer", str(error), is_live=True)
    except NotFound as error:
        return ctx.error_page(404, "Not found", str(error))
    except PostroadError as error:
        return ctx.error_page(400, "Not done", str(error))
