"""The URL of a partner's server, and the errors of reaching it. Neither ever shows a password."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from postroad.core.errors import DeclarationError

TIMEOUT = 20  # seconds of silence after which a server counts as unavailable


class ServerUnavailable(ConnectionError):
    """The server cannot be used now. That says nothing about the file or mail at hand."""


class ServerRefused(ServerUnavailable):
    """The login or the server's identity is wrong, so a person must act."""


@dataclass(frozen=True)
class ServerUrl:
    scheme: str
    host: str
    port: int | None
    path: str  # still percent-encoded
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        malformed = DeclarationError(
            "the URL is malformed: write it as scheme://user:password@host:port/path, "
            "with any of @ / ? # [ ] in a password or path percent-encoded"
        )
        try:
            parts = urlsplit(url.strip())
            host, port = parts.hostname, parts.port
        except ValueError:
            raise malformed from None
        # Each of these checks catches a password that has spilled into the parts that errors show.
        if not host or parts.query or parts.fragment or "@" in parts.path:
            raise malformed
        user, password = (each and unquote(each) for each in (parts.username, parts.password))
        return cls(parts.scheme, host, port, parts.path.rstrip("/"), user or None, password or None)

    @property
    def server(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        user = f"{quote(self.user, safe='@+')}@" if self.user else ""
        return f"{self.scheme}://{user}{host}{f':{self.port}' if self.port else ''}"

    def __str__(self) -> str:
        return self.server + self.path


def scheme_of(location: str) -> str | None:
    """None for a local path. A mistyped URL is refused, since it would silently become a local folder."""
    if found := re.match(r"\s*([a-z][a-z0-9+.:-]*)://", location, re.IGNORECASE):
        return found[1].lower()
    if re.match(r"\s*([a-z][a-z0-9+-]+:/|(sftp|s3)(:|//)|[^/@\s]+@[^/\s]+:)", location, re.IGNORECASE):
        raise DeclarationError(
            "the path looks like a URL: write it as sftp://user@host/folder, with two slashes, and not as a "
            "Path, which drops one. For a local folder of that name, give its absolute path"
        )
    return None
