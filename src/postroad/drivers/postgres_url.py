"""Reads a PostgreSQL URL with the options that hosting providers and other drivers put into it.

An option that protects the connection is honoured, or refused by name.
"""

import os
import re
import ssl
from urllib.parse import quote, urlencode

from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from postroad.core.address import Address
from postroad.core.errors import StoreError

_PARTS = re.compile(r"(postgresql://(?:[^@/]*@)?[^?]*)\??(.*)", re.DOTALL)
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")  # weakest first
_SSL_FLAGS = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
# These tune another client's pool or statement cache. Postroad detects a pooler by itself.
_FOR_OTHER_CLIENTS = (
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "supa",
)
_DEFAULTS = {
    "application_name": "postroad",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}

_ASYNCPG_KNOWS = re.compile(
    r"host|port|dbname|user|password|passfile|options|application_name|target_session_attrs|service"
    r"|ssl(mode|cert|key|rootcert|crl|password|negotiation|_m.._protocol_version)|krbsrvname|gsslib"
)
_PROTECTS_NOTHING = re.compile(
    r"connect_timeout|keepalives.*|tcp_user_timeout|client_encoding|fallback_application_name"
    r"|load_balance_hosts|sslcompression|sslsni|gssdelegation"
)
_NOT_A_DEMAND = ("disable", "allow", "prefer")  # as values of `channel_binding`, `gssencmode` and their like
_PROTECTIVE_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "hostaddr": "PGHOSTADDR",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
}


def libpq_settings(address: Address) -> dict[str, str]:
    server, options = _split(address)
    modes = [_SSL_FLAGS.get(value.lower(), value) for name, value in options if name in ("ssl", "sslmode")]
    if unknown := set(modes) - set(_SSL_MODES):
        raise StoreError(
            f"the store's URL has the SSL mode {min(unknown)!r}: write one of {', '.join(_SSL_MODES)}"
        )
    query = "&".join(f"{name}={value}" for name, value in options if name not in ("ssl", "sslmode"))
    settings = _DEFAULTS | {name: str(value) for name, value in conninfo_to_dict(f"{server}?{query}").items()}
    if modes:
        settings["sslmode"] = max(modes, key=_SSL_MODES.index)
    if settings.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
        # asyncpg does not know this word, and psycopg's bundled OpenSSL looks in its build machine's folder.
        settings |= {
            "sslmode": "verify-full",
            "sslrootcert": ssl.get_default_verify_paths().cafile or "system",
        }
    if "," in settings.get("host", "") + settings.get("hostaddr", ""):
        settings.setdefault("target_session_attrs", os.environ.get("PGTARGETSESSIONATTRS", "read-write"))
    return settings | {"client_encoding": "utf8"}


def _split(address: Address) -> tuple[str, list[tuple[str, str]]]:
    """The values stay percent-encoded."""
    found = _PARTS.fullmatch(address.target)
    assert found
    known = {"ssl", *(each.keyword.decode() for each in pq.Conninfo.get_defaults())}
    options = []
    for name, _, value in (each.partition("=") for each in found[2].split("&") if each):
        if name in known:
            options.append((name, value))
        elif name not in _FOR_OTHER_CLIENTS:
            raise StoreError(
                f"the store's URL has the option `{address.scrub(name)}`, which libpq does not know: "
                "remove it, or write a server setting as options=-c%20name%3Dvalue"
            )
    return found[1], options


def accepts_standby(settings: dict[str, str]) -> bool:
    return settings.get("target_session_attrs") in ("any", "read-only", "standby", "prefer-standby")


def asyncpg_url(settings: dict[str, str]) -> str:
    """asyncpg would ignore the variables that it does not know, and send such options to the server."""
    from_variables = {name: os.environ.get(variable) for name, variable in _PROTECTIVE_VARIABLES.items()}
    given = {name: value for name, value in (from_variables | settings).items() if value}
    if "hostaddr" in given and given.get("sslmode", os.environ.get("PGSSLMODE")) != "verify-full":
        given["host"] = given.pop("hostaddr")  # The name matters only for checking the certificate.
    for name, value in given.items():
        if not (
            _ASYNCPG_KNOWS.fullmatch(name) or _PROTECTS_NOTHING.fullmatch(name) or value in _NOT_A_DEMAND
        ):
            raise StoreError(
                f"asyncpg cannot honour the store's `{name}`: let the handler take a "
                "psycopg.AsyncConnection, or remove that option and check the server by sslmode=verify-full"
            )
    known = {name: value for name, value in given.items() if _ASYNCPG_KNOWS.fullmatch(name)}
    return f"postgresql://?{urlencode(known, quote_via=quote)}"
