"""The store's URL: how it is parsed, and how it is shown without its password."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias
from urllib.parse import unquote

from postroad.core.errors import DeclarationError

Dialect: TypeAlias = Literal["sqlite", "postgresql"]

DEFAULT_STORE = "sqlite:///postroad.db"

_PASSWORDS = re.compile(r"://[^:/]*:(.*)@|password=([^&\s]*)", re.IGNORECASE | re.DOTALL)
_SCHEME = re.compile(r"(sqlite|postgresql|postgres)(?:\+\w+)?://(.*)", re.DOTALL)


@dataclass(frozen=True)
class Address:
    dialect: Dialect
    target: str = field(repr=False)  # SQLite's absolute path, or PostgreSQL's URL

    @classmethod
    def of(cls, url: str | None) -> "Address":
        """Parse a store's URL, or `POSTROAD_STORE` if none is given."""
        found = _SCHEME.fullmatch(url or os.environ.get("POSTROAD_STORE") or DEFAULT_STORE)
        if found and found[1] != "sqlite":
            return cls("postgresql", f"postgresql://{found[2]}")
        if found and found[2].startswith("/") and found[2] not in ("/", "/:memory:"):
            return cls("sqlite", os.path.realpath(found[2][1:]))
        raise DeclarationError(
            "the store's URL must name a file, as sqlite:///relative.db or sqlite:////absolute.db does, "
            "or a server, as postgresql://user@host/database does"
        )

    @property
    def url(self) -> str:
        return f"sqlite:///{self.target}" if self.dialect == "sqlite" else self.target

    def __str__(self) -> str:
        return _PASSWORDS.sub(_masked, self.url)

    def scrub(self, text: str) -> str:
        """Return a driver's error as one line with the password masked, even where it quotes only a part."""
        for found in _PASSWORDS.finditer(self.url):
            password = found[1] or found[2] or ""
            pieces = re.split(r"[@/:?#]", password)
            for secret in filter(None, [password, unquote(password), *pieces]):
                text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return " ".join(text.split())


def _masked(found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    return f"{found.string[found.start() : start]}***{found.string[end : found.end()]}"
