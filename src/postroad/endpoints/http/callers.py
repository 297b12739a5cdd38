"""Authenticates HTTP callers by a bearer token or a signature."""

import base64
import hashlib
import hmac
import re
import time
from collections.abc import Mapping
from typing import TypeAlias

from postroad.core.errors import DeclarationError

Credentials: TypeAlias = str | Mapping[str, str]  # One for all callers, or one for each by name.

ANYONE = "http"
_SIGNATURE_TOLERANCE = 300
_SHORTEST = 16


class NotAuthorized(Exception):
    pass


class Authenticator:
    """Signatures follow the Standard Webhooks specification."""

    def __init__(self, token: Credentials | None, secret: Credentials | None) -> None:
        if not token and not secret:
            raise DeclarationError(
                "anyone could send: give token= or secret=, such as secrets.token_urlsafe() makes"
            )
        self._tokens = _named("token", token)
        self._keys = {caller: _key(each) for caller, each in _named("secret", secret).items()}

    def bearer(self, headers: Mapping[str, str]) -> str | None:
        """Return the token's caller, or None if the request is signed and `signer` must check its body."""
        if self._keys and ("webhook-signature" in headers or not self._tokens):
            _signed_part(headers)
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        for caller, token in self._tokens.items():
            if hmac.compare_digest(token, given.strip().encode()) and scheme.lower() == "bearer":
                return caller
        raise NotAuthorized("the token is missing or wrong: send `Authorization: Bearer TOKEN`")

    def signer(self, headers: Mapping[str, str], body: bytes) -> str:
        signed = _signed_part(headers) + body
        offered = headers["webhook-signature"].encode().split()
        for caller, key in self._keys.items():
            expected = b"v1," + base64.b64encode(hmac.digest(key, signed, hashlib.sha256))
            if any(hmac.compare_digest(expected, each) for each in offered):
                return caller
        raise NotAuthorized("the signature is wrong: send `v1,` and the HMAC-SHA256 of `id.timestamp.body`")


def _signed_part(headers: Mapping[str, str]) -> bytes:
    id, timestamp, signature = (headers.get(f"webhook-{part}") for part in ("id", "timestamp", "signature"))
    if not (id and timestamp and signature):
        raise NotAuthorized("sign the request: send webhook-id, webhook-timestamp and webhook-signature")
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(time.time() - int(timestamp)) > _SIGNATURE_TOLERANCE:
        raise NotAuthorized("webhook-timestamp must be the Unix time in seconds, within five minutes")
    return f"{id}.{timestamp}.".encode("latin-1")


def _named(what: str, credentials: Credentials | None) -> dict[str, bytes]:
    if isinstance(credentials, str):
        named = {ANYONE: credentials}
    else:
        named = {f"{ANYONE}:{caller}": each for caller, each in (credentials or {}).items()}
    for each in named.values():
        if not isinstance(each, str) or len(each) < _SHORTEST or not re.fullmatch("[!-~]+", each):
            raise DeclarationError(
                f"a {what} takes at least {_SHORTEST} ASCII characters and no space: "
                "make one with secrets.token_urlsafe()"
            )
    if len(set(named.values())) < len(named):
        raise DeclarationError(f"two callers have the same {what}: give each its own")
    return {caller: each.encode() for caller, each in named.items()}


def _key(secret: bytes) -> bytes:
    if not secret.startswith(b"whsec_"):
        return secret
    try:
        return base64.b64decode(secret.removeprefix(b"whsec_") + b"==")
    except ValueError:
        raise DeclarationError("a secret that starts with whsec_ goes on in base64") from None
