"""Authentication by token or session cookie, the host allowlist, and CSRF protection."""

import hmac
import os
import secrets
import time
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.requests import Request

from postroad.core.errors import DeclarationError

SESSION_SECONDS = 12 * 3600
_MIN_TOKEN_LENGTH = 16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Caller(NamedTuple):
    may_act: bool
    csrf_token: str  # Empty with a bearer token, which another site cannot make a browser send.


class Authenticator:
    def __init__(self, token: str | None, read_only_token: str | None, hosts: Iterable[str]) -> None:
        self.token = _resolve_token(token, "POSTROAD_CONSOLE_TOKEN")
        self.read_only_token = _resolve_token(read_only_token, "POSTROAD_CONSOLE_READ_ONLY_TOKEN")
        if self.token == self.read_only_token:
            raise DeclarationError("the console's two tokens are the same: give the read-only one its own")
        named = [hosts] if isinstance(hosts, str) else hosts
        self._hosts = {*_LOOPBACK, *(_host_name(host) or host.lower() for host in named)}
        # Browsers share cookies among a host's ports, so each console needs its own cookie name.
        self.cookie = f"postroad_{_sign(self.token, 'cookie')[:8]}"

    def is_allowed_host(self, request: Request) -> bool:
        return _host_name(request.headers.get("host", "")) in self._hosts

    def matching_token(self, offered: str) -> str | None:
        return next(
            (token for token in (self.token, self.read_only_token) if is_same_secret(token, offered)), None
        )

    def new_session(self, token: str) -> str:
        """Return a signed cookie value. It does not reveal the token, and is void once the token changes."""
        expiry = str(int(time.time()) + SESSION_SECONDS)
        return f"{expiry}.{_sign(token, f'session {expiry}')}"

    def caller(self, request: Request) -> Caller | None:
        """Authenticate a request. Return None if it has no valid bearer token or session cookie."""
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (token := self.matching_token(offered.strip())):
            return Caller(token == self.token, "")
        expiry, _, signature = request.cookies.get(self.cookie, "").partition(".")
        for token in (self.token, self.read_only_token):
            if is_same_secret(_sign(token, f"session {expiry}"), signature) and time.time() < int(expiry):
                return Caller(token == self.token, _sign(token, f"forms {expiry}"))
        return None


def is_cross_site(request: Request) -> bool:
    """Another port of the same host counts as another site."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def is_same_secret(secret: str, offered: str) -> bool:
    return hmac.compare_digest(secret.encode(), offered.encode(errors="replace"))


def _resolve_token(given: str | None, variable: str) -> str:
    token = given or os.environ.get(variable) or secrets.token_urlsafe(24)
    if len(token) < _MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()) or " " in token:
        raise DeclarationError(
            f"a console token ({variable}) needs at least {_MIN_TOKEN_LENGTH} ASCII characters and no space: "
            "make one with `openssl rand -hex 24`"
        )
    return token


def _sign(token: str, text: str) -> str:
    return hmac.new(token.encode(), text.encode(errors="replace"), "sha256").hexdigest()


def _host_name(host: str) -> str | None:
    try:
        return None if set(host) & set("@/\\?#") else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
