"""Authenticates HTTP callers by a bearer token, a signature or the application's own function."""

import hmac
import inspect
import re
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from starlette.concurrency import run_in_threadpool

from postroad.core.errors import DeclarationError
from postroad.endpoints.http.signatures import Signer, checked_credential
from postroad.telemetry.logs import log

Credentials: TypeAlias = str | Mapping[str, str]  # One for all callers, or one for each by name.
Verify: TypeAlias = Callable[[Mapping[str, str], bytes], bool | Awaitable[bool]]

ANYONE = "http"
_SIGNATURE_TOLERANCE = 300


class NotAuthorized(Exception):
    pass


class Authenticator:
    def __init__(self, token: Credentials | None, secret: Credentials | None, verify: Verify | None) -> None:
        if verify is not None and (token or secret or not callable(verify)):
            raise DeclarationError(
                "verify= takes a function of the headers and the body, and replaces token= and secret="
            )
        if not token and not secret and not verify:
            raise DeclarationError(
                "anyone could send: give verify=, or token= or secret= such as secrets.token_urlsafe() makes"
            )
        self._tokens = _named("token", token)
        self._signers = {caller: Signer(each) for caller, each in _named("secret", secret).items()}
        self._verify = verify

    def bearer(self, headers: Mapping[str, str]) -> str | None:
        """Return the token's caller, or None if the request is signed and `signer` must check its body."""
        if self._verify:
            return None
        if self._signers and ("webhook-signature" in headers or not self._tokens):
            _signed_headers(headers)
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        for caller, token in self._tokens.items():
            if hmac.compare_digest(token, given.strip().encode()) and scheme.lower() == "bearer":
                return caller
        raise NotAuthorized("the token is missing or wrong: send `Authorization: Bearer TOKEN`")

    async def signer(self, headers: Mapping[str, str], body: bytes) -> tuple[str, str | None]:
        """Return the caller, and the id that its signature covers."""
        if self._verify is None:
            return await run_in_threadpool(self._standard_signer, headers, body)
        try:
            verdict: object = await run_in_threadpool(self._verify, headers, body)
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except Exception as error:  # Its text may quote the secret or the expected signature.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {frame.filename}:{frame.lineno}"
            log.warning("a request is refused, as verify= raised %s", place)
            verdict = False
        if not isinstance(verdict, bool):
            log.error("verify= returned a %s: return True to accept a request", type(verdict).__name__)
        if verdict is not True:
            raise NotAuthorized("the signature is missing or wrong")
        return ANYONE, None

    def _standard_signer(self, headers: Mapping[str, str], body: bytes) -> tuple[str, str]:
        id, timestamp, offered = _signed_headers(headers)
        for caller, signer in self._signers.items():
            for expected in signer.signatures(id, timestamp, body):
                if any(hmac.compare_digest(expected, each) for each in offered.encode().split()):
                    return caller, id
        raise NotAuthorized("the signature is wrong: send `v1,` and the HMAC-SHA256 of `id.timestamp.body`")


def _signed_headers(headers: Mapping[str, str]) -> tuple[str, str, str]:
    id, timestamp, signature = (headers.get(f"webhook-{part}") for part in ("id", "timestamp", "signature"))
    if not (id and timestamp and signature):
        raise NotAuthorized("sign the request: send webhook-id, webhook-timestamp and webhook-signature")
    if not re.fullmatch("[0-9]{1,12}", timestamp) or abs(time.time() - int(timestamp)) > _SIGNATURE_TOLERANCE:
        raise NotAuthorized("webhook-timestamp must be the Unix time in seconds, within five minutes")
    return id, timestamp, signature


def _named(what: str, credentials: Credentials | None) -> dict[str, bytes]:
    if isinstance(credentials, str):
        named = {ANYONE: credentials}
    else:
        named = {f"{ANYONE}:{caller}": each for caller, each in (credentials or {}).items()}
    checked = {caller: checked_credential(what, each) for caller, each in named.items()}
    if len(set(checked.values())) < len(checked):
        raise DeclarationError(f"two callers have the same {what}: give each its own")
    return checked
