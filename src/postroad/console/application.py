"""The ASGI application. Every request passes the guard here before it is routed."""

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
from postroad.console import mending, pages, steering, tap
from postroad.console.guard import SESSION_SECONDS, Guard, is_cross_site, same
from postroad.console.metrics import metrics
from postroad.console.paced_retries import PacedRetries
from postroad.console.rendering import POLICY
from postroad.console.visit import Site, Visit
from postroad.core.errors import PostroadError, StoreError
from postroad.operations import NoStore, NotFound, Operations
from postroad.stores.protocol import Store

View = Callable[[Visit], Response]

MAX_FORM = 64 * 2**20
_MAX_SIGN_IN = 4096

_PAGES: dict[str, View] = {
    "/": pages.overview,
    "/dead": pages.dead,
    "/dead/letters": pages.letters,
    "/dead/letter": pages.letter,
    "/waiting": pages.waiting,
    "/search": pages.search,
    "/trace": pages.trace,
    "/subscription": pages.subscription,
    "/workers": pages.workers,
    "/activity": pages.activity,
    "/tap": tap.page,
    "/tap/events": tap.events,
    "/metrics": metrics,
}
_ACTIONS: dict[str, View] = {
    "/dead/retry": mending.retry,
    "/dead/discard": mending.discard,
    "/dead/edit": mending.edit,
    "/dead/dry-run": mending.dry_run,
    "/dead/paced": mending.start_paced,
    "/dead/paced/stop": mending.stop_paced,
    "/dead/export": mending.export,
    "/dead/import": mending.import_letters,
    "/subscription/pause": steering.pause,
    "/subscription/resume": steering.resume,
    "/subscription/limit": steering.limit,
    "/subscription/detour": steering.add_detour,
    "/subscription/detour/end": steering.end_detour,
}
_HEADERS = {
    "content-security-policy": POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Console:
    """Takes a store, its URL or a bus; only with a bus can it make a dry run. Mount it under any prefix.

    A token that is not given comes from `POSTROAD_CONSOLE_TOKEN` or `POSTROAD_CONSOLE_READ_ONLY_TOKEN`,
    or else is generated. `hosts` are the names by which it may be reached, beside loopback's.
    """

    def __init__(
        self,
        store: Bus | Store | str | None = None,
        *,
        token: str | None = None,
        read_only_token: str | None = None,
        hosts: Iterable[str] = (),
    ) -> None:
        self._guard = Guard(token, read_only_token, hosts)
        self.token, self.read_only_token = self._guard.token, self._guard.read_only_token
        self._site = Site(store if isinstance(store, Bus) else Operations(store), PacedRetries())
        self._owns_store = not isinstance(store, Bus | Store)
        self.router = Router(
            [Route(path, self._endpoint(view), methods=["GET"]) for path, view in _PAGES.items()]
            + [Route(path, self._endpoint(view), methods=["POST"]) for path, view in _ACTIONS.items()],
            default=self._unknown,
        )

    def sign_in_url(self, address: str, read_only: bool = False) -> str:
        """`address` is where the console is served, with any prefix."""
        return f"{address.rstrip('/')}/?token={quote(self.read_only_token if read_only else self.token)}"

    def close(self) -> None:
        self._site.paced_retries.stop_all()
        if self._owns_store:
            self._site.operations.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self.router(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                timing = {"server-timing": f"app;dur={1000 * (time.perf_counter() - began):.1f}"}
                MutableHeaders(scope=message).update(_HEADERS | timing)
            await send(message)

        answer = await self._intercept(Request(scope, receive))
        await (answer or self.router)(scope, receive, send_guarded)

    async def _intercept(self, request: Request) -> Response | None:
        """The answer to a request that is refused, or that signs in or out."""
        if not self._guard.knows_host(request):
            remedy = "add it with --allow-host, or with Console(hosts=[...])"
            return PlainTextResponse(f"The console does not answer to this host name: {remedy}", 421)
        visit, is_action = self._visit(request), request.method not in ("GET", "HEAD")
        if is_action and is_cross_site(request):
            return PlainTextResponse("The console takes no action that another site asks for.", 403)
        if not is_action and "token" in request.query_params:
            return self._sign_in(visit, request.query_params["token"])
        if is_action and "sign-in" in request.query_params:
            try:
                return self._sign_in(visit, str((await _form(request, _MAX_SIGN_IN)).get("token", "")))
            except HTTPException:
                return self._sign_in(visit, "")
        if visit.caller is None:
            return visit.sign_in_page()
        if is_action and "sign-out" in request.query_params:
            response = RedirectResponse(visit.url("/"), 303)
            response.delete_cookie(self._guard.cookie, visit.cookie_path)
            return response
        if is_action and not visit.caller.may_act:
            return visit.problem(
                403, "Read-only", "This token may look, but not act. Sign in with the other."
            )
        return None

    def _sign_in(self, visit: Visit, offered: str) -> Response:
        if not (token := self._guard.matching(offered.strip())):
            return visit.sign_in_page("That is not this console's token.")
        response = RedirectResponse(visit.here(token=None, **{"sign-in": None}), 303)
        visit.set_cookie(response, self._guard.cookie, self._guard.session(token), SESSION_SECONDS)
        return response

    def _visit(self, request: Request) -> Visit:
        return Visit(self._site, request, self._guard.caller(request))

    def _endpoint(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            visit = self._visit(request)
            if request.method != "POST":
                return await run_in_threadpool(_answer, view, visit)
            try:
                visit.form = await _form(request, MAX_FORM)
                if not visit.caller or not same(visit.caller.proof, visit.field("proof")):
                    return visit.problem(403, "Not done", "The form is from an earlier sign-in: reload it.")
                return await run_in_threadpool(_answer, view, visit)
            except HTTPException as error:
                return visit.problem(error.status_code, "Not done", error.detail)
            finally:
                await request.close()

        return endpoint

    async def _unknown(self, scope: Scope, receive: Receive, send: Send) -> None:
        page = self._visit(Request(scope)).problem(404, "Not found", "The console has no such page.")
        await page(scope, receive, send)


async def _form(request: Request, limit: int) -> FormData:
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or not length.isdecimal():
        raise HTTPException(411, "A form must state its length.")
    if len(length) > 12 or int(length) > limit:
        raise HTTPException(413, f"A form may have {limit // 2**20} MB: use `postroad dead` for more.")
    return await request.form(max_files=1, max_fields=20, max_part_size=limit)


def _answer(view: View, visit: Visit) -> Response:
    try:
        return view(visit)
    except NoStore as error:
        return visit.problem(503, "No store yet", str(error), is_live=True)
    except StoreError as error:
        return visit.problem(503, "The store does not answer", str(error), is_live=True)
    except NotFound as error:
        return visit.problem(404, "Not found", str(error))
    except PostroadError as error:
        return visit.problem(400, "Not done", str(error))
