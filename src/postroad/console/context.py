"""The context that a view receives: the request's parameters, the operations API and response helpers."""

import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from postroad.console.auth import Caller
from postroad.console.rendering import TEMPLATES
from postroad.console.shared_state import SharedState
from postroad.operations import NotFound, Operations, Refused, Selection, Services
from postroad.operations.reports.status import Status
from postroad.operations.services import combined

Row = TypeVar("Row")

_TONES = ("good", "warn", "draft")  # With the last, the page's script puts back what was typed before.
_NOTICE_COOKIE = "postroad_notice"
_MAX_NOTICE_LENGTH = 300  # This fits in a cookie even when percent-encoded.
_FILTERS = ("ref", "subscription", "reason", "group", "channel", "key", "error", "since", "until")


class RequestContext:
    """With several stores, `api`, `status` and `url` are for the one in the `store` parameter."""

    def __init__(self, shared: SharedState, request: Request, caller: Caller | None) -> None:
        self.shared = shared
        self.request = request
        self.caller = caller
        self.form = FormData()
        self.notice = "", "good"
        # A refresh keeps its page's id, so that a form is the same form before and after it.
        self.page_id = request.headers.get("x-refresh", "")[:32] or secrets.token_hex(12)
        self._prefix = quote(request.scope.get("root_path", "").rstrip("/"))
        self.cookie_path = self._prefix or "/"
        # Keep a single leading slash. With two, a redirect would lead to another host.
        self.path = f"/{quote(request.scope['path']).removeprefix(self._prefix).lstrip('/')}"
        self.store = self.param("store")

    @property
    def services(self) -> Services:
        return self.shared.services

    def choose_store(self) -> None:
        """A link without `store` may still name a subscription, whose bus then tells the store."""
        stores = self.services.stores
        bus, is_full_name, _ = (self.param("name") or self.param("subscription")).partition("/")
        if len(stores) > 1 and is_full_name and bus not in self.buses.get(self.store, ()):
            self.store = next((key for key, buses in self.buses.items() if bus in buses), self.store)
        self.store = self.store or next(iter(stores))
        if self.store not in stores:
            self.store = ""
            raise NotFound("this link is for a store that the console no longer has")

    @cached_property
    def buses(self) -> dict[str, list[str]]:
        return self.services.buses()

    @cached_property
    def store_names(self) -> dict[str, str]:
        return self.services.names()

    def in_stores(self, rows: Iterable[tuple[str, Row]]) -> Iterator[Row]:
        """Iterate over pairs of a store's key and a row, so that each row's links are for its own store."""
        own = self.store
        for store, row in rows:
            self.store = store or own
            yield row
        self.store = own

    @property
    def api(self) -> Operations:
        return self.services.stores[self.store]

    @property
    def operator_api(self) -> Operations:
        """The operations API for actions. A token without a name is recorded by the caller's IP address."""
        client = self.request.client
        unnamed = f"console@{client.host}" if client else "console"
        return Operations(self.api.store, (self.caller and self.caller.name) or unnamed)

    @cached_property
    def statuses(self) -> tuple[dict[str, Status], list[str]]:
        """Each store's status, and the errors of those that did not answer."""
        return self.services.each(Operations.status)

    @property
    def status(self) -> Status:
        return self.statuses[0].get(self.store) or self.api.status()

    @property
    def total_status(self) -> Status:
        return combined(self.statuses[0].values(), self.statuses[1])

    def is_signed_in(self) -> bool:
        """Raises `StoreError` if no store can say whether the session has been signed out."""
        if self.caller is None or not self.caller.session:
            return self.caller is not None
        return not self.shared.ended_sessions.has_ended(self.services, self.caller.session)

    def param(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def form_field(self, name: str) -> str:
        value = self.form.get(name)
        return value if isinstance(value, str) else ""

    def number(self, name: str, kind: Any = int) -> Any:
        """Parse a number from the form or the query string. Return None if it is empty."""
        if not (text := (self.form_field(name) or self.param(name)).strip()):
            return None
        try:
            if abs(value := kind(text)) < 2**62:
                return value
        except ValueError:
            pass
        raise Refused(f"{name} takes a {'whole ' if kind is int else ''}number, not {text[:40]!r}")

    @property
    def filters(self) -> dict[str, str]:
        return {name: self.param(name) for name in _FILTERS if self.param(name)}

    def selection(self) -> Selection:
        filters = self.filters
        ids = [filters.pop("ref")] if "ref" in filters else []
        try:
            return msgspec.convert({"ids": ids, **filters}, Selection)
        except msgspec.ValidationError as error:
            raise Refused(f"the filter is not valid: {error}") from None

    def url(self, path: str, /, **query: object) -> str:
        given = {
            name: value for name, value in {"store": self.store or None, **query}.items() if value is not None
        }
        return f"{self._prefix}{path}{'?' if given else ''}{urlencode(given, safe='@/:', errors='replace')}"

    def current_url(self, **changes: object) -> str:
        return self.url(self.path, **{**self.request.query_params, "store": self.store or None, **changes})

    def referring_page(self) -> str:
        """The console's page from which this request came, or else the page that its parameters point to."""
        with suppress(ValueError):
            referrer = urlsplit(self.request.headers.get("referer", ""))
            path = referrer.path.removeprefix(self._prefix)
            is_own = referrer.netloc == self.request.headers.get("host") and referrer.path.startswith(
                self._prefix
            )
            if is_own and re.fullmatch(r"(/[a-z-]+)+|/", path):
                return self.url(path, **{**dict(parse_qsl(referrer.query)), "token": None, "sign-in": None})
        return self.page_of_action()

    def page_of_action(self) -> str:
        if self.param("ref"):
            return self.url("/dead/letter", ref=self.param("ref"))
        return self.url("/subscription", name=self.param("name")) if self.param("name") else self.url("/")

    def page(self, template: str, code: int = 200, /, **values: object) -> Response:
        is_refresh = "x-refresh" in self.request.headers
        cookie = "" if is_refresh else unquote(self.request.cookies.get(_NOTICE_COOKIE, ""))
        tone, _, notice = cookie.partition(" ")
        values["status"] = values.get("status") or self.status
        response = self._html(
            template, code, notice=notice, tone=tone if tone in _TONES else "good", **values
        )
        if notice:
            response.delete_cookie(_NOTICE_COOKIE, self.cookie_path)
        return response

    def error_page(self, code: int, title: str, text: str, is_live: bool = False) -> Response:
        return self._html("problem", code, status=None, notice="", title=title, text=text, is_live=is_live)

    def sign_in_page(self, error: str = "") -> Response:
        """After an action that found no session, signing in leads back to the page of its form."""
        if self.request.method == "POST" and "sign-in" not in self.request.query_params:
            page = self.referring_page()
            to = f"{page}{'&' if '?' in page else '?'}sign-in=again"
            error = "Your session has ended, so that was not done. Sign in to go back to it."
        else:
            to = self.current_url(token=None, **{"sign-in": self.param("sign-in") or 1})
        response = self._html("sign_in", 401, error=error, to=to)
        response.headers["www-authenticate"] = 'Bearer realm="Postroad"'
        return response

    def redirect(self, notice: str, path: str, /, tone: str = "good", **query: object) -> Response:
        """Redirect after an action. The next page shows `notice` once, as a flash message."""
        return self.with_notice(RedirectResponse(self.url(path, **query), 303), notice, tone)

    def with_notice(self, response: Response, notice: str, tone: str = "good") -> Response:
        self.notice = notice[:_MAX_NOTICE_LENGTH], tone
        self.set_cookie(
            response, _NOTICE_COOKIE, quote(f"{tone} {self.notice[0]}", safe="", errors="replace"), 30
        )
        return response

    def set_cookie(self, response: Response, name: str, value: str, seconds: int | None) -> None:
        # A server believes a proxy's header only if it is told to. Here it can only make a cookie stricter.
        is_secure = "https" in (self.request.scope["scheme"], self.request.headers.get("x-forwarded-proto"))
        response.set_cookie(name, value, seconds, path=self.cookie_path, secure=is_secure, httponly=True)

    def _html(self, template: str, code: int, /, **values: object) -> Response:
        may_act = bool(self.caller and self.caller.may_act)
        html = TEMPLATES.get_template(f"{template}.html").render(
            ctx=self, url=self.url, may_act=may_act, **values
        )
        return HTMLResponse(html.encode(errors="replace"), code)


View: TypeAlias = Callable[[RequestContext], Response]
