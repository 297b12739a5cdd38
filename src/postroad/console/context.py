"""The context that a view receives: the request's parameters, the operations API and response helpers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias
from urllib.parse import quote, unquote, urlencode

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from postroad.bus import Bus
from postroad.console.auth import Caller
from postroad.console.paced_retries import PacedRetries
from postroad.console.rendering import TEMPLATES
from postroad.operations import Operations, Refused, Selection
from postroad.operations.reports.status import Status

_NOTICE_COOKIE = "postroad_notice"
_MAX_NOTICE_LENGTH = 300  # This fits in a cookie even when percent-encoded.
_FILTERS = ("subscription", "reason", "group", "channel", "key", "error", "since", "until")


@dataclass
class SharedState:
    """What all requests share."""

    source: Bus | Operations
    paced_retries: PacedRetries

    @property
    def bus(self) -> Bus | None:
        return self.source if isinstance(self.source, Bus) else None

    @cached_property
    def operations(self) -> Operations:
        """A bus's store is opened on first use, because importing an application must do no I/O."""
        return Operations(self.source.store) if isinstance(self.source, Bus) else self.source


class RequestContext:
    def __init__(self, shared: SharedState, request: Request, caller: Caller | None) -> None:
        self.shared = shared
        self.request = request
        self.caller = caller
        self.form = FormData()
        self._prefix = quote(request.scope.get("root_path", "").rstrip("/"))
        self.cookie_path = self._prefix or "/"

    @property
    def api(self) -> Operations:
        return self.shared.operations

    @property
    def operator_api(self) -> Operations:
        """The operations API for actions, which it records under the caller's IP address."""
        client = self.request.client
        return Operations(self.api.store, f"console@{client.host}" if client else "console")

    @cached_property
    def status(self) -> Status:
        return self.api.status()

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
        ids = [self.param("ref")] if self.param("ref") else []
        try:
            return msgspec.convert({"ids": ids, **self.filters}, Selection)
        except msgspec.ValidationError as error:
            raise Refused(f"the filter is not valid: {error}") from None

    def url(self, path: str, /, **query: object) -> str:
        given = {name: value for name, value in query.items() if value is not None}
        return f"{self._prefix}{path}{'?' if given else ''}{urlencode(given, safe='@/:', errors='replace')}"

    def current_url(self, **changes: object) -> str:
        path = quote(self.request.scope["path"]).removeprefix(self._prefix)
        # Keep a single leading slash. With two, a redirect would lead to another host.
        return self.url(f"/{path.lstrip('/')}", **{**self.request.query_params, **changes})

    def page(self, template: str, code: int = 200, /, **values: object) -> Response:
        is_refresh = "x-refresh" in self.request.headers
        notice = "" if is_refresh else unquote(self.request.cookies.get(_NOTICE_COOKIE, ""))
        response = self._html(template, code, status=self.status, notice=notice, **values)
        if notice:
            response.delete_cookie(_NOTICE_COOKIE, self.cookie_path)
        return response

    def error_page(self, code: int, title: str, text: str, is_live: bool = False) -> Response:
        return self._html("problem", code, status=None, notice="", title=title, text=text, is_live=is_live)

    def sign_in_page(self, error: str = "") -> Response:
        response = self._html("sign_in", 401, error=error, to=self.current_url(token=None, **{"sign-in": 1}))
        response.headers["www-authenticate"] = 'Bearer realm="Postroad"'
        return response

    def redirect(self, notice: str, path: str, /, **query: object) -> Response:
        """Redirect after an action. The next page shows `notice` once, as a flash message."""
        response = RedirectResponse(self.url(path, **query), 303)
        self.set_cookie(response, _NOTICE_COOKIE, quote(notice[:_MAX_NOTICE_LENGTH], safe=""), 30)
        return response

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        is_secure = self.request.scope["scheme"] == "https"
        response.set_cookie(name, value, seconds, path=self.cookie_path, secure=is_secure, httponly=True)

    def _html(self, template: str, code: int, /, **values: object) -> Response:
        may_act = bool(self.caller and self.caller.may_act)
        html = TEMPLATES.get_template(f"{template}.html").render(
            ctx=self, url=self.url, may_act=may_act, **values
        )
        return HTMLResponse(html.encode(errors="replace"), code)


View: TypeAlias = Callable[[RequestContext], Response]
