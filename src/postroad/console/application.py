"""The ASGI application. It authenticates every request before routing it to a view."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from secrets import token_hex
from typing import TypeAlias, TypeVar
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from postroad.bus import Bus
from postroad.console.auth import (
    SESSION_SECONDS,
    Authenticator,
    Caller,
    Operator,
    Tokens,
    host_caller,
    is_cross_site,
    is_same_secret,
)
from postroad.console.context import RequestContext, View
from postroad.console.rendering import CONTENT_SECURITY_POLICY
from postroad.console.resubmission import act_once
from postroad.console.routes import ACTIONS, PAGES
from postroad.console.shared_state import SharedState
from postroad.core.errors import DeclarationError, PostroadError, StoreError
from postroad.operations import NoStore, NotFound
from postroad.stores.protocol import Store

Source: TypeAlias = Bus | Store | str | None
Result = TypeVar("Result")

MAX_FORM = 64 * 2**20
_MAX_SIGN_IN = 4096
_BROWSER_COOKIE = "postroad_browser"
_NOT_DONE = "Your session had ended, so that was not done. What you typed is back: send it again."

_HEADERS = {
    "content-security-policy": CONTENT_SECURITY_POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Console:
    """The web console and `/metrics`, as an ASGI application that can be mounted under any prefix.

    Args:
        store: A bus, a store or a store's URL, or a list of them. The default is `POSTROAD_STORE`. Dry runs
            need a bus.
        token: The token that allows viewing and actions, or a mapping from each operator's name to a token.
            The default is `POSTROAD_CONSOLE_TOKEN` and `POSTROAD_CONSOLE_TOKENS`, or else a random token.
        read_only_token: The same for viewing only. Its variables have `READ_ONLY_` before `TOKEN`.
        hosts: The host names to accept, in addition to `localhost`, `127.0.0.1` and `::1`.
        user: A function, sync or async, that takes a Starlette `Request` and returns the host application's
            signed-in user as an `Operator`. If it returns None, the request needs a token.

    Attributes:
        token: The first token in use for viewing and actions.
        read_only_token: The first token in use for viewing only.
        has_named_tokens: For each of those two, whether it is a named operator's.

    Raises:
        DeclarationError: Two tokens are equal, or one is shorter than 16 characters, or contains a
            space or anything but printable ASCII.
    """

    def __init__(
        self,
        store: Source | Sequence[Source] = None,
        *,
        token: Tokens | None = None,
        read_only_token: Tokens | None = None,
        hosts: Iterable[str] = (),
        user: Callable[[Request], Operator | Awaitable[Operator | None] | None] | None = None,
    ) -> None:
        self._auth = Authenticator(token, read_only_token, hosts)
        self.token, self.read_only_token = self._auth.token, self._auth.read_only_token
        self.has_named_tokens = self._auth.is_named
        if user and len(inspect.signature(user).parameters) != 1:
            # FastAPI's `Depends(...)` would stay unresolved, count as true, and let anyone in.
            raise DeclarationError("user= takes a function of the request alone: call dependencies inside it")
        self._user = user
        self._shared = SharedState([store] if isinstance(store, Bus | Store | str | None) else store)
        self.router = Router(
            [Route(path, self._endpoint(view), methods=["GET"]) for path, view in PAGES.items()]
            + [Route(path, self._endpoint(view), methods=["POST"]) for path, view in ACTIONS.items()],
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
        """Stop any rate-limited retries, and close the stores that the console opened from a URL."""
        self._shared.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self.router(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, cookies = time.perf_counter(), Response()
        ctx = scope["postroad.context"] = RequestContext(self._shared, Request(scope, receive), None)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                timing = {"server-timing": f"app;dur={1000 * (time.perf_counter() - started):.1f}"}
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS | timing)
                for cookie in cookies.headers.getlist("set-cookie"):
                    headers.append("set-cookie", cookie)
            await send(message)

        response = await self._intercept(ctx, cookies)
        await (response or self.router)(scope, receive, send_with_headers)

    async def _intercept(self, ctx: RequestContext, cookies: Response) -> Response | None:
        """Answer a request that is refused, or that signs in or out. Return None for any other request."""
        request = ctx.request
        if not self._is_allowed_host(request):
            remedy = "add it with --allow-host, or with Console(hosts=[...])"
            return PlainTextResponse(f"The console does not answer to this host name: {remedy}", 421)
        is_action = request.method not in ("GET", "HEAD")
        if is_action and is_cross_site(request):
            return PlainTextResponse("The console takes no action that another site asks for.", 403)
        if not is_action and "token" in request.query_params:
            return self._sign_in(ctx, request.query_params["token"])
        if is_action and "sign-in" in request.query_params:
            try:
                return self._sign_in(ctx, str((await _read_form(request, _MAX_SIGN_IN)).get("token", "")))
            except HTTPException:
                return self._sign_in(ctx, "")
        ctx.caller = await self._host_user(ctx, cookies) or self._auth.caller(request)
        if ctx.caller and is_action and "sign-out" in request.query_params:
            return await run_in_threadpool(self._sign_out, ctx, ctx.caller)
        if refusal := await run_in_threadpool(_run_view, _check_session, ctx):
            return refusal
        if is_action and not (ctx.caller and ctx.caller.may_act):
            return ctx.error_page(403, "Read-only", "You may only look. To act, sign in with a full token.")
        if not is_action and ctx.path in ACTIONS.keys() - PAGES.keys():  # A form's result is loaded anew.
            return RedirectResponse(ctx.page_of_action(), 303)
        return None

    def _is_allowed_host(self, request: Request) -> bool:
        return self._auth.is_allowed_host(request)

    async def _host_user(self, ctx: RequestContext, cookies: Response) -> Caller | None:
        if self._user is None:
            return None
        operator: object = await run_in_threadpool(self._user, ctx.request)
        if inspect.isawaitable(operator):
            operator = await operator
        if operator is None:
            return None
        if not isinstance(operator, Operator) or not isinstance(operator.name, str) or not operator.name:
            raise DeclarationError("the console's user= returns Operator(name, may_act=...), or None")
        if not (secret := ctx.request.cookies.get(_BROWSER_COOKIE)):
            ctx.set_cookie(cookies, _BROWSER_COOKIE, secret := token_hex(24), None)
        return host_caller(operator, secret)

    def _sign_in(self, ctx: RequestContext, offered: str) -> Response:
        if not (token := self._auth.matching_token(offered.strip())):
            return ctx.sign_in_page("That is not this console's token.")
        response = RedirectResponse(ctx.current_url(token=None, **{"sign-in": None}), 303)
        ctx.set_cookie(response, self._auth.cookie, self._auth.new_session(token), SESSION_SECONDS)
        return ctx.with_notice(response, _NOT_DONE, "draft") if ctx.param("sign-in") == "again" else response

    def _sign_out(self, ctx: RequestContext, caller: Caller) -> Response:
        if caller.session:
            self._shared.ended_sessions.end(ctx.services, caller.session)
        response = RedirectResponse(ctx.url("/"), 303)
        response.delete_cookie(self._auth.cookie, ctx.cookie_path)
        return response

    def _endpoint(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        def in_store(ctx: RequestContext) -> Response:
            ctx.choose_store()
            return act_once(view, ctx) if ctx.request.method == "POST" else view(ctx)

        async def endpoint(request: Request) -> Response:
            ctx: RequestContext = request.scope["postroad.context"]
            try:
                if request.method == "POST":
                    ctx.form = await _read_form(ctx.request, MAX_FORM)
                    if not ctx.caller or not is_same_secret(
                        ctx.caller.csrf_token, ctx.form_field("csrf_token")
                    ):
                        page = ctx.error_page(403, "Not done", "The form is from an earlier sign-in.")
                        return ctx.with_notice(page, _NOT_DONE, "draft")
                return await run_in_threadpool(lambda: _run_view(in_store, ctx))
            except HTTPException as error:
                return ctx.error_page(error.status_code, "Not done", error.detail)
            finally:
                await ctx.request.close()

        return endpoint

    async def _not_found(self, scope: Scope, receive: Receive, send: Send) -> None:
        page = scope["postroad.context"].error_page(404, "Not found", "The console has no such page.")
        await page(scope, receive, send)


def _check_session(ctx: RequestContext) -> Response | None:
    if ctx.is_signed_in():
        return None
    ctx.caller = None
    return ctx.sign_in_page()


async def _read_form(request: Request, limit: int) -> FormData:
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or not length.isdecimal():
        raise HTTPException(411, "A form must state its length.")
    if len(length) > 12 or int(length) > limit:
        raise HTTPException(413, f"A form may have {limit // 2**20} MB: use `postroad dead` for more.")
    return await request.form(max_files=1, max_fields=20, max_part_size=limit)


def _run_view(view: Callable[[RequestContext], Result], ctx: RequestContext) -> Result | Response:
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
