"""httpx clients whose errors make the current message retry or become a dead letter."""

import base64
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, quote_plus

import httpx
import msgspec

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError
from postroad.core.messages.ids import new_id
from postroad.core.messages.types import is_message, message_type
from postroad.core.runs.signals import Reject, RetryAfter
from postroad.core.serialization.content_types import JSON
from postroad.endpoints.http.idempotency import KEY_HEADER, unquoted, with_idempotency_key
from postroad.endpoints.http.signatures import Signer, checked_credential

_MAX_RETRY_AFTER = 86400.0
_EXCERPT = 500
_PUBLIC_HEADERS = ("accept", "connection", "content-", "host", "user-agent", KEY_HEADER)
_SHORTEST_SECRET = 4  # Masking every "1" would garble an error and hide nothing.

_shown_url: ContextVar[str | None] = ContextVar("postroad_shown_url", default=None)


class HttpFailed(RetryAfter):
    """A request got no response, or a 408, 429 or 5xx. Unless a handler catches this, its message retries.

    A 409 counts too if the request has an `Idempotency-Key` or the response a `Retry-After`, since it may
    mean that an earlier attempt is still running.

    Args:
        why: What failed, without any credentials.
        response: The response, whose `Retry-After` sets the least delay before the retry.

    Attributes:
        response: The response, or None if there was none.
    """

    def __init__(self, why: str, response: httpx.Response | None = None) -> None:
        super().__init__(retry_after(response.headers.get("retry-after", "")) if response else 0, why)
        self.response = response

    def pause(self, backoff: float) -> float:
        """Choose the delay before the retry. `Retry-After` is only a minimum, and is often absent.

        Args:
            backoff: The delay in seconds that the handler's retry policy gives.

        Returns:
            The longer of `backoff` and `Retry-After`, in seconds.
        """
        return max(self.delay, backoff)


class HttpRefused(Reject):
    """A request got a redirect, or a 4xx that is no `HttpFailed`.

    Unless a handler catches this, its message becomes a dead letter.

    Args:
        why: What failed, without any credentials.
        response: The response.

    Attributes:
        response: The response.
    """

    def __init__(self, why: str, response: httpx.Response) -> None:
        super().__init__(why)
        self.response = response


def retry_after(header: str) -> float:
    """Parse a `Retry-After` header, which is a number of seconds or a date, into seconds."""
    try:
        if header.isascii() and header.isdigit():
            pause = float(header)
        else:
            moment = parsedate_to_datetime(header)
            pause = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(pause, 0.0), _MAX_RETRY_AFTER)


def _hide_url(record: logging.LogRecord) -> bool:
    """Redact httpx's log, which has the whole URL of every request, including any password or key."""
    if (shown := _shown_url.get()) and isinstance(record.args, tuple):
        record.args = tuple(shown if isinstance(each, httpx.URL) else each for each in record.args)
    return True


logging.getLogger("httpx").addFilter(_hide_url)


class _ClientMixin:
    """What the sync and async clients share. It must come before the httpx client among the bases."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        secret: str | None = None,
        timeout: Duration = 30,
        **options: Any,
    ) -> None:
        if not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", url):
            raise DeclarationError(
                "an HTTP client takes a URL such as https://portal.example/api: give a query as params="
            )
        headers = httpx.Headers(options.pop("headers", None))
        if token is not None:
            if not re.fullmatch(r"[!-~]+", token):
                raise DeclarationError("the token is empty, or has a space, line break or non-ASCII letter")
            headers["authorization"] = f"Bearer {token}"
        self._signer = None if secret is None else Signer(checked_credential("secret", secret))
        self._url = httpx.URL(url)
        self._root = self._url.path.rstrip("/")
        options |= {"base_url": url, "headers": headers}
        options["timeout"] = seconds("timeout=", timeout, DeclarationError)
        super().__init__(**options)

    def build_request(self, method: str, url: httpx.URL | str, **parts: Any) -> httpx.Request:
        """Build a request, as httpx does.

        Args:
            method: The HTTP method.
            url: A path under the client's URL. An empty one means the client's URL itself.
            **parts: As in httpx. `json` may also be a message, or contain decimals and dates.

        Returns:
            The request.
        """
        if (value := parts.pop("json", None)) is not None:
            encode = message_type(type(value)).encode if is_message(type(value)) else msgspec.json.encode
            parts["content"] = encode(value)
            parts["headers"] = httpx.Headers(parts.get("headers"))
            parts["headers"].setdefault("content-type", JSON)
        request: httpx.Request = super().build_request(method, url or self._url, **parts)  # type: ignore[misc]
        return request

    @contextmanager
    def _sending(self, request: httpx.Request) -> Iterator[None]:
        url, own = request.url, self._url
        steps = url.path.split("/")
        is_inside = f"{url.path}/".startswith(f"{self._root}/") and ".." not in steps
        if (url.scheme, url.netloc) != (own.scheme, own.netloc) or not is_inside:
            raise Reject("the request leads outside the client's URL, so it was not made: check its path")
        previous = _shown_url.set(self._shown(request))
        try:
            with with_idempotency_key(request):
                self._sign(request)
                yield
        except httpx.RequestError as error:
            cause = self._scrubbed(f"{type(error).__name__}: {error}", request)
            raise HttpFailed(f"{request.method} {self._shown(request)} got no answer: {cause}") from None
        finally:
            _shown_url.reset(previous)

    def _sign(self, request: httpx.Request) -> None:
        """Receivers recognise a duplicate by its id, so that is the idempotency key."""
        if self._signer:
            headers, timestamp = request.headers, str(int(time.time()))
            id = headers.setdefault("webhook-id", unquoted(headers.get(KEY_HEADER, "")) or new_id())
            headers["webhook-timestamp"] = timestamp
            signatures = self._signer.signatures(id, timestamp, request.content)
            headers["webhook-signature"] = b" ".join(signatures).decode()

    def _failure(self, request: httpx.Request, response: httpx.Response) -> Exception:
        status = response.status_code
        why = f"{request.method} {self._shown(request)} answered {status}"
        if response.is_redirect:
            why += ", a redirect: give the client the new URL"
        elif text := self._scrubbed(response.text[: 100 * _EXCERPT], response.request)[:_EXCERPT]:
            why += f": {text}"
        may_be_running = status == 409 and (
            KEY_HEADER in request.headers or "retry-after" in response.headers
        )
        is_transient = may_be_running or status in (408, 429) or status >= 500
        return (HttpFailed if is_transient else HttpRefused)(why, response)

    def _shown(self, request: httpx.Request) -> str:
        """The URL for errors and logs. It omits the user, query and base path, which may be secrets."""
        rest = quote(request.url.path.removeprefix(self._root))
        return f"{request.url.scheme}://{request.url.netloc.decode()}{'/...' if self._root else ''}{rest}"

    def _scrubbed(self, text: str, request: httpx.Request) -> str:
        """Mask the request's secrets in a text, since a server or a library may quote the request."""
        secrets = {self._root, *self._root.split("/")[-1:], request.url.password}
        secrets.update(value for _, value in request.url.params.multi_items())
        for name, value in request.headers.multi_items():
            if not name.startswith(_PUBLIC_HEADERS):
                secrets.update(value.split(), re.findall(r"=([^;\s]+)", value))
                if value.startswith("Basic "):
                    with suppress(ValueError):
                        secrets.add(base64.b64decode(value[6:]).decode().partition(":")[2])
        spellings = {spell(each) for each in secrets for spell in (str, quote, quote_plus)}
        for secret in sorted(spellings, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return " ".join(text.split())


class HttpClient(_ClientMixin, httpx.Client):
    """An `httpx.Client` for one partner's API. It returns only 2xx responses, and raises for the rest.

    In a handler, every request but GET, HEAD and OPTIONS gets an `Idempotency-Key` that is the same on every
    retry of the message.

    Args:
        url: The base URL. Every request must stay under it.
        token: A bearer token.
        secret: A Standard Webhooks secret, with which every request is signed.
        timeout: The limit for connecting, and for each wait for data.
        **options: Passed to `httpx.Client`.

    Raises:
        DeclarationError: `url`, `token`, `secret` or `timeout` is invalid.
    """

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        """Send a request. `get`, `post` and httpx's other methods all call this.

        Args:
            request: A request from `build_request`.
            **options: As for `httpx.Client.send`.

        Returns:
            The response, whose status is 2xx.

        Raises:
            HttpFailed: There was no response, or one that may change on a retry, such as a 429 or 5xx.
            HttpRefused: The response has any other status.
            Reject: The request is outside the base URL, or a list handler gave it no `Idempotency-Key`.
        """
        if self._signer:
            request.read()
        with self._sending(request):
            response = super().send(request, **options)
            if not response.is_success:
                response.read()
                raise self._failure(request, response)
            return response


class AsyncHttpClient(_ClientMixin, httpx.AsyncClient):
    """An `httpx.AsyncClient` that otherwise behaves as `HttpClient` does.

    Args:
        url: The base URL. Every request must stay under it.
        token: A bearer token.
        secret: A Standard Webhooks secret, with which every request is signed.
        timeout: The limit for connecting, and for each wait for data.
        **options: Passed to `httpx.AsyncClient`.

    Raises:
        DeclarationError: `url`, `token`, `secret` or `timeout` is invalid.
    """

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        """Send a request. `get`, `post` and httpx's other methods all call this.

        Args:
            request: A request from `build_request`.
            **options: As for `httpx.AsyncClient.send`.

        Returns:
            The response, whose status is 2xx.

        Raises:
            HttpFailed: There was no response, or one that may change on a retry, such as a 429 or 5xx.
            HttpRefused: The response has any other status.
            Reject: The request is outside the base URL, or a list handler gave it no `Idempotency-Key`.
        """
        if self._signer:
            await request.aread()
        with self._sending(request):
            response = await super().send(request, **options)
            if not response.is_success:
                await response.aread()
                raise self._failure(request, response)
            return response
