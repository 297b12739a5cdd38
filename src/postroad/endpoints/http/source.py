"""HTTP in: an ASGI application that takes `POST /CHANNEL`."""

import asyncio
from collections.abc import Iterable
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from postroad.bus import Bus
from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage, Overloaded, StoreError
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import MessageType, message_type, type_named
from postroad.endpoints.http.callers import Callers, Credentials, NotAuthorized
from postroad.endpoints.http.messages import Refusal, message_of, mode_of
from postroad.telemetry.logs import report_transient_error

BODY_SECONDS = 60.0
_LATER = {"Retry-After": "1"}

_declared: list["HttpSource"] = []


class HttpSource(Starlette):
    """Takes messages for the given types and channels only. Mount it, or run it with `postroad serve`.

    A caller needs a bearer `token`, or signs with a `secret`. Either may be a mapping with one for
    each caller, whose idempotency keys are then its own.
    """

    def __init__(
        self,
        bus: Bus,
        *channels: type | str,
        token: Credentials | None = None,
        secret: Credentials | None = None,
        max_size: int = limits.MAX_BODY,
    ) -> None:
        self._bus = bus
        self._channels = _by_channel(channels)
        self._callers = Callers(token, secret)
        self._max_size = max_size
        routes = [Route("/{channel:path}", self._answer, methods=["POST"])]
        super().__init__(routes=routes)
        _declared.append(self)

    @staticmethod
    def of(bus: Bus) -> list["HttpSource"]:
        """Those that were declared for a bus, in whichever module."""
        return [each for each in _declared if each._bus is bus]

    async def _answer(self, request: Request) -> Response:
        try:
            return JSONResponse({"id": await self._take(request)}, 202)
        except NotAuthorized as error:
            return _problem(Refusal(401, str(error), {"WWW-Authenticate": "Bearer"}))
        except Refusal as refusal:
            return _problem(refusal)

    async def _take(self, request: Request) -> str:
        bearer = self._callers.bearer(request.headers)
        if bearer:
            self._channel(request)
            mode_of(request.headers)
        return await run_in_threadpool(self._store, request, await self._body(request), bearer)

    def _channel(self, request: Request) -> str:
        channel: str = request.path_params["channel"].removesuffix("/")
        if channel not in self._channels:
            raise Refusal(404, f"there is no such channel: post to {' or '.join(self._channels)}")
        return channel

    async def _body(self, request: Request) -> bytes:
        too_large = Refusal(413, f"the body is over the limit of {self._max_size:,} bytes: send less at once")
        length = request.headers.get("content-length", "")
        if length.isascii() and length.isdigit() and float(length) > self._max_size:
            raise too_large
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self._max_size:
                        raise too_large
        except (TimeoutError, ClientDisconnect):
            raise Refusal(408, f"the whole body did not come within {BODY_SECONDS:g} s: send again") from None
        return bytes(body)

    def _store(self, request: Request, body: bytes, bearer: str | None) -> str:
        caller = bearer or self._callers.signer(request.headers, body)
        channel = self._channel(request)
        declared = self._channels[channel] or type_named(channel)
        signed_id = None if bearer else request.headers["webhook-id"]
        outgoing = message_of(channel, declared, request.headers, body, caller, signed_id)
        if hooks := self._bus.sender.service.send_hooks:
            hooks.override(outgoing)
        try:
            accepted = self._bus.sender.append([outgoing], wait=0)
        except Overloaded:
            raise Refusal(429, "too many messages are waiting: send this one again later", _LATER) from None
        except StoreError as error:
            report_transient_error(error)  # its text names the store, which is none of a caller's business
            raise Refusal(503, "the message may not be stored: send it again later", _LATER) from None
        if accepted.conflicts:
            raise Refusal(409, "this id was already accepted with another body: use a new one")
        return outgoing.id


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


def _problem(refusal: Refusal) -> Response:
    """As RFC 9457 has it."""
    status, detail = refusal.status, limits.storable(str(refusal))
    problem = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail}
    return JSONResponse(problem, status, refusal.headers, "application/problem+json")
