"""An ASGI application that accepts messages by `POST /CHANNEL`."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from postroad.bus import Bus
from postroad.core import limits
from postroad.core.coroutines import run_now
from postroad.core.errors import CodecUnavailable, DeclarationError, InvalidMessage, Overloaded, StoreError
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import MessageType, message_type, type_named
from postroad.endpoints.http.callers import Authenticator, Credentials, NotAuthorized, Verify
from postroad.endpoints.http.messages import HttpError, message_of, mode_of
from postroad.telemetry.logs import log, report_transient_error

_BODY_TIMEOUT = 60.0
_RETRY_AFTER = {"Retry-After": "1"}

_declared: list["HttpSource"] = []


class HttpSource(Starlette):
    """An ASGI application that accepts JSON and CloudEvents by `POST /CHANNEL`.

    Mount it in Starlette or FastAPI, or run it with `postroad serve`. It responds with 202 once the message
    is committed.

    Args:
        bus: The bus that stores the messages.
        *channels: The message types and channels that callers may send to.
        token: A bearer token, or a mapping from each caller's name to its token. Each named caller has its
            own idempotency keys.
        secret: A Standard Webhooks signing secret, or such a mapping of secrets.
        verify: Instead of `token` and `secret`, a function for a provider's own kind of signature. It takes
            the request's headers and its body as bytes, and returns True to accept it. It may be async.
        id: A function of the same two that returns the event's id. A later request with that id is a
            duplicate even if its body differs, as some providers change it from attempt to attempt.
        headers: The names of the HTTP headers that the message keeps.
        max_size: The largest body, in bytes.

    Attributes:
        channels: The names of the channels that it takes.

    Raises:
        DeclarationError: There is no channel, or none of `token`, `secret` and `verify`, or an option is
            invalid.
    """

    def __init__(
        self,
        bus: Bus,
        *channels: type | str,
        token: Credentials | None = None,
        secret: Credentials | None = None,
        verify: Verify | None = None,
        id: Callable[[Mapping[str, str], bytes], str | int] | None = None,
        headers: Iterable[str] = (),
        max_size: int = limits.MAX_BODY,
    ) -> None:
        self._bus = bus
        self._channels = _by_channel(channels)
        self.channels = list(self._channels)
        self._authenticator = Authenticator(token, secret, verify)
        if id is not None and (not callable(id) or inspect.iscoroutinefunction(id)):
            raise DeclarationError("id= takes a plain function of the headers and the body")
        self._id = id
        self._kept_headers = [name.lower() for name in ([headers] if isinstance(headers, str) else headers)]
        self._max_size = max_size
        routes = [Route("/{channel:path}", self._respond, methods=["POST"])]
        super().__init__(routes=routes)
        _declared.append(self)

    @staticmethod
    def of(bus: Bus) -> list["HttpSource"]:
        """Find a bus's HTTP sources, whichever module declared them.

        Args:
            bus: The bus.

        Returns:
            Its sources, in the order of their declaration.
        """
        return [each for each in _declared if each._bus is bus]

    async def _respond(self, request: Request) -> Response:
        try:
            return JSONResponse({"id": await self._accept(request)}, 202)
        except NotAuthorized as error:
            return _problem(HttpError(401, str(error), {"WWW-Authenticate": "Bearer"}))
        except HttpError as error:
            return _problem(error)
        except CodecUnavailable as error:
            # The error may name the schema registry, so it is logged and not shown to the caller.
            report_transient_error(error)
            return _problem(HttpError(503, "it cannot be read now: send it again later", _RETRY_AFTER))

    async def _accept(self, request: Request) -> str:
        bearer = self._authenticator.bearer(request.headers)
        if bearer:
            self._channel(request)
            mode_of(request.headers)
        body = await self._body(request)
        caller, id = (bearer, None) if bearer else await self._authenticator.signer(request.headers, body)
        return await run_in_threadpool(self._store, request, body, caller, id)

    def _channel(self, request: Request) -> str:
        channel: str = request.path_params["channel"].removesuffix("/")
        if channel not in self._channels:
            raise HttpError(404, f"there is no such channel: post to {' or '.join(self._channels)}")
        return channel

    async def _body(self, request: Request) -> bytes:
        too_large = HttpError(413, f"the body is over the limit of {self._max_size:,} bytes: send less")
        length = request.headers.get("content-length", "")
        if length.isascii() and length.isdigit() and float(length) > self._max_size:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(_BODY_TIMEOUT):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._max_size:
                        raise too_large
        except (TimeoutError, ClientDisconnect):
            raise HttpError(408, f"the body did not arrive within {_BODY_TIMEOUT:g} s: send again") from None
        return bytes(body)

    def _store(self, request: Request, body: bytes, caller: str, id: str | None) -> str:
        channel = self._channel(request)
        declared = self._channels[channel] or type_named(channel)
        if self._id:
            mode_of(request.headers)  # A wrong media type is a clearer error than the function's.
            id = _id_from(self._id, request.headers, body)
        outgoing = message_of(channel, declared, request.headers, body, caller, id, self._kept_headers)
        if hooks := self._bus.sender.service.send_hooks:
            hooks.override(outgoing)
        try:
            if self._id and self._is_stored(outgoing):
                return outgoing.id
            accepted = self._bus.sender.append([outgoing], wait=0)
        except Overloaded:
            raise HttpError(429, "too many messages are waiting: send again later", _RETRY_AFTER) from None
        except StoreError as error:
            # The error names the store, so it is logged and not shown to the caller.
            report_transient_error(error)
            raise HttpError(503, "the message may not be stored: send it again later", _RETRY_AFTER) from None
        if accepted.conflicts:
            raise HttpError(422, "this id was already accepted with another body: use a new one")
        return outgoing.id

    def _is_stored(self, message: Outgoing) -> bool:
        self._bus.sender.register()
        store = self._bus.sender.service.store
        with store.own_transaction(writes=False) as tx:
            earlier = run_now(store.with_id(tx, message.id))
        return any((each.channel, each.scope) == (message.channel, message.scope) for each in earlier)


def _id_from(function: Callable[..., object], headers: Mapping[str, str], body: bytes) -> str:
    try:
        id = function(headers, body)
    except Exception as error:
        log.warning("a request is refused, as id= raised %s", type(error).__name__)
        id = None
    if type(id) not in (str, int) or id == "":
        raise HttpError(400, "the request has no id where this endpoint looks for one")
    return str(id)


def _by_channel(given: Iterable[type | str]) -> dict[str, MessageType | None]:
    channels: dict[str, MessageType | None] = {}
    try:
        for each in given:
            if isinstance(each, str):
                channels[check_channel(each)] = None
            else:
                channels[message_type(each).name] = message_type(each)
    except InvalidMessage as error:
        raise DeclarationError(str(error)) from None
    if not channels:
        raise DeclarationError("say what callers may send, as in HttpSource(bus, PlaceOrder, token=...)")
    return channels


def _problem(error: HttpError) -> Response:
    """Make a problem details response, as defined by RFC 9457."""
    status, detail = error.status, limits.storable(str(error))
    problem = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail}
    return JSONResponse(problem, status, error.headers, "application/problem+json")
