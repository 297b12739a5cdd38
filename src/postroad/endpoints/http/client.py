"""HTTP out: httpx clients whose failures steer the message that is being handled."""

import base64
import logging
import re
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
from postroad.core.messages.envelope import JSON
from postroad.core.messages.types import is_message, message_type
from postroad.core.runs.signals import Reject, RetryAfter
from postroad.endpoints.http.idempotency import KEY_HEADER, keyed

_LONGEST_PAUSE = 86400.0
_EXCERPT = 500
_PUBLIC_HEADERS = ("accept", "connection", "content-", "host", "user-agent", KEY_HEADER)
_SHORTEST_SECRET = 4  # masking every "1" would garble an error and hide nothing

_shown_url: ContextVar[str | None] = ContextVar("postroad_shown_url", default=None)


class HttpFailed(RetryAfter):
    """No answer, or 408, 429 or 5xx. The message is retried."""

    def __init__(self, why: str, response: httpx.Response | None = None) -> None:
        super().__init__(retry_after(response.headers.get("retry-after", "")) if response else 0, why)
        self.response = response

    def pause(self, backoff: float) -> float:
        """`Retry-After` is only the least that a server asks for, and most answers have none."""
        return max(self.delay, backoff)


class HttpRefused(Reject):
    """Any other answer but 2xx. The message is a dead letter, unless the handler catches this."""

    def __init__(self, why: str, response: httpx.Response) -> None:
        super().__init__(why)
        self.response = response


def retry_after(header: str) -> float:
    """The pause that a server asks for, in seconds or by a date."""
    try:
        if header.isascii() and header.isdigit():
            pause = float(header)
        else:
            moment = parsedate_to_datetime(header)
            pause = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(pause, 0.0), _LONGEST_PAUSE)


def _hide_url(record: logging.LogRecord) -> bool:
    """httpx logs the whole URL of every request, with any password or key in it."""
    if (shown := _shown_url.get()) and isinstance(record.args, tuple):
        record.args = tuple(shown if isinstance(each, httpx.URL) else each for each in record.args)
    return True


logging.getLogger("httpx").addFilter(_hide_url)


class _Policy:
    """All that the sync and the async client share. It stands before an httpx client among the bases."""

    def __init__(self, url: str, *, token: str | None = None, timeout: Duration = 30, **options: Any) -> None:
        """`url` is the partner's, and every request stays under it. `options` are those of httpx."""
        if not re.fullmatch(r"https?://[^/?#\s]+[^?#\s]*", url):
            raise DeclarationError(
                "an HTTP client takes a URL such as https://portal.example/api: give a query as params="
            )
        headers = httpx.Headers(options.pop("headers", None))
        if token is not None:
            if not re.fullmatch(r"[!-~]+", token):
                raise DeclarationError("the token is empty, or has a space, line break or non-ASCII letter")
            headers["authorization"] = f"Bearer {token}"
        self._url = httpx.URL(url)
        self._root = self._url.path.rstrip("/")
        options |= {"base_url": url, "headers": headers}
        options["timeout"] = seconds("timeout=", timeout, DeclarationError)
        super().__init__(**options)

    def build_request(self, method: str, url: httpx.URL | str, **parts: Any) -> httpx.Request:
        """`json` may also be a message, or hold decimals and dates. An empty `url` is the client's own."""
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
            with keyed(request):
                yield
        except httpx.RequestError as error:
            cause = self._scrubbed(f"{type(error).__name__}: {error}", request)
            raise HttpFailed(f"{request.method} {self._shown(request)} got no answer: {cause}") from None
        finally:
            _shown_url.reset(previous)

    def _failure(self, request: httpx.Request, response: httpx.Response) -> Exception:
        status = response.status_code
        why = f"{request.method} {self._shown(request)} answered {status}"
        if response.is_redirect:
            why += ", a redirect: give the client the new URL"
        elif text := self._scrubbed(response.text[: 100 * _EXCERPT], response.request)[:_EXCERPT]:
            why += f": {text}"
        return (HttpFailed if status in (408, 429) or status >= 500 else HttpRefused)(why, response)

    def _shown(self, request: httpx.Request) -> str:
        """Without the user, the query or the client's own path, which for a webhook is the secret."""
        rest = quote(request.url.path.removeprefix(self._root))
        return f"{request.url.scheme}://{request.url.netloc.decode()}{'/...' if self._root else ''}{rest}"

    def _scrubbed(self, text: str, request: httpx.Request) -> str:
        """A server or a library may quote the request."""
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


class HttpClient(_Policy, httpx.Client):
    """An `httpx.Client` for one partner. It returns only 2xx answers."""

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with self._sending(request):
            response = super().send(request, **options)
            if not response.is_success:
                response.read()
                raise self._failure(request, response)
            return response


class AsyncHttpClient(_Policy, httpx.AsyncClient):
    """An `httpx.AsyncClient` for one partner. It returns only 2xx answers."""

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        with self._sending(request):
            response = await super().send(request, **options)
            if not response.is_success:
                await response.aread()
                raise self._failure(request, response)
            return response
