"""Authentication by token or session cookie, the host allowlist, and CSRF protection."""

import hmac
import os
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from urllib.parse import urlsplit

from starlette.requests import Request

from postroad.core.errors import DeclarationError

Tokens: TypeAlias = str | Mapping[str, str]  # One token, or one for each operator by name.

SESSION_SECONDS = 12 * 3600
_MIN_TOKEN_LENGTH = 16
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Operator:
    """A user of the application in which the console is mounted. The console's `user=` returns one.

    Attributes:
        name: The name under which actions are recorded.
        may_act: Whether the user may take actions and reveal sensitive values, and not only look.
    """

    name: str
    may_act: bool = False


class Caller(NamedTuple):
    name: str  # Empty for a token without a name.
    may_act: bool
    csrf_token: str  # Empty with a bearer token, which another site cannot make a browser send.
    session: str = ""  # Set if the caller has signed in to the console itself, and so can sign out.


class Token(NamedTuple):
    secret: str
    name: str
    may_act: bool


class Authenticator:
    def __init__(self, token: Tokens | None, read_only_token: Tokens | None, hosts: Iterable[str]) -> None:
        full = _resolve(token, "POSTROAD_CONSOLE_TOKEN", may_act=True)
        read_only = _resolve(read_only_token, "POSTROAD_CONSOLE_READ_ONLY_TOKEN", may_act=False)
        self._tokens = [*full, *read_only]
        if len({each.secret for each in self._tokens}) < len(self._tokens):
            raise DeclarationError("two of the console's tokens are the same: give each its own")
        self.token, self.read_only_token = full[0].secret, read_only[0].secret
        self.is_named = bool(full[0].name), bool(read_only[0].name)
        named = [hosts] if isinstance(hosts, str) else hosts
        self._hosts = {*_LOOPBACK, *(_host_name(host) or host.lower() for host in named)}
        # Browsers share cookies among a host's ports, so each console needs its own cookie name.
        self.cookie = f"postroad_{_sign(self.token, 'cookie')[:8]}"

    def is_allowed_host(self, request: Request) -> bool:
        return _host_name(request.headers.get("host", "")) in self._hosts

    def matching_token(self, offered: str) -> Token | None:
        return next((each for each in self._tokens if is_same_secret(each.secret, offered)), None)

    def new_session(self, token: Token) -> str:
        """Return a signed cookie value. It does not reveal the token, and is void once the token changes."""
        session = f"{int(time.time()) + SESSION_SECONDS}-{secrets.token_hex(12)}"
        return f"{session}.{_sign(token.secret, f'session {session}')}"

    def caller(self, request: Request) -> Caller | None:
        """Return None unless the request has a valid bearer token or session cookie.

        Whether the session has been signed out is in the store.
        """
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (token := self.matching_token(offered.strip())):
            return Caller(token.name, token.may_act, "")
        session, _, signature = request.cookies.get(self.cookie, "").partition(".")
        for secret, name, may_act in self._tokens:
            is_signed = is_same_secret(_sign(secret, f"session {session}"), signature)
            if is_signed and time.time() < int(session.partition("-")[0]):
                return Caller(name, may_act, _sign(secret, f"forms {session}"), session)
        return None


def host_caller(operator: Operator, browser_secret: str) -> Caller:
    """The form token comes from a random cookie, so that web processes need not share a secret."""
    return Caller(operator.name, operator.may_act is True, _sign(browser_secret, f"forms {operator.name}"))


def is_cross_site(request: Request) -> bool:
    """Another port of the same host counts as another site."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def is_same_secret(secret: str, offered: str) -> bool:
    return hmac.compare_digest(secret.encode(), offered.encode(errors="replace"))


def _resolve(given: Tokens | None, variable: str, may_act: bool) -> list[Token]:
    """The variable has one token. With an S at its end, it has a list such as `ann=TOKEN bob=TOKEN`."""
    if given:
        pairs = [("", given)] if isinstance(given, str) else list(given.items())
    else:
        pairs = [("", os.environ[variable])] if os.environ.get(variable) else []
        for entry in os.environ.get(f"{variable}S", "").replace(",", " ").split():
            name, is_named, token = entry.partition("=")
            if not (name and is_named and token.strip("=")):
                raise DeclarationError(f"write {variable}S as ann=TOKEN bob=TOKEN")
            pairs.append((name, token))
    for _, token in pairs:
        if not isinstance(token, str) or not re.fullmatch(f"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token):
            raise DeclarationError(
                f"a console token ({variable}) needs at least {_MIN_TOKEN_LENGTH} ASCII characters and no "
                "space: make one with `openssl rand -hex 24`"
            )
    return [Token(token, name, may_act) for name, token in pairs or [("", secrets.token_urlsafe(24))]]


def _sign(token: str, text: str) -> str:
    return hmac.new(token.encode(errors="replace"), text.encode(errors="replace"), "sha256").hexdigest()


def _host_name(host: str) -> str | None:
    try:
        return None if set(host) & set("@/\\?#") else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
