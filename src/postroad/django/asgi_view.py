"""Answers a Django request with an ASGI application."""

from collections.abc import AsyncIterator, Generator, Mapping
from contextlib import closing

import anyio
from anyio.from_thread import start_blocking_portal
from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from starlette.types import ASGIApp, Message, Scope

_CHUNK = 64 * 1024

Messages = Generator[Message, None, None]


def respond(app: ASGIApp, request: HttpRequest, prefix: str, extra: Mapping[str, object]) -> HttpResponseBase:
    """`prefix` is the path at which the application is mounted, and `extra` is added to its scope."""
    messages = _run(app, {**_scope_of(request, prefix), **extra}, request)
    start = next(messages)
    headers = [(name.decode(), value.decode("latin-1")) for name, value in start["headers"]]
    response: HttpResponseBase
    if "content-length" in dict(headers):
        response = HttpResponse(b"".join(_bodies(messages)))
    else:  # Django would read a whole stream of the other kind first, and some streams never end.
        is_async = isinstance(request, ASGIRequest)
        response = StreamingHttpResponse(_bodies_async(messages) if is_async else _bodies(messages))
    response.status_code = start["status"]
    for name, value in headers:
        if name == "set-cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


def _scope_of(request: HttpRequest, prefix: str) -> Scope:
    headers = {name.lower(): value for name, value in request.headers.items() if value}
    headers["host"] = request.get_host()
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": prefix.removesuffix("/"),
        "path": request.path,
        "query_string": request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
    }


def _run(app: ASGIApp, scope: Scope, request: HttpRequest) -> Messages:
    """Yield what the application sends. It has an event loop to itself, and closing this cancels it."""
    sender, sent = anyio.create_memory_object_stream[Message]()
    has_more_body = True

    async def receive() -> Message:
        nonlocal has_more_body
        if not has_more_body:
            await anyio.sleep_forever()
        has_more_body = bool(body := request.read(_CHUNK))
        return {"type": "http.request", "body": body, "more_body": has_more_body}

    async def serve() -> None:
        with sender:
            await app(scope, receive, sender.send)

    with sent, start_blocking_portal() as portal:
        outcome = portal.start_task_soon(serve)
        while message := portal.call(_next_message, sent):
            yield message
        outcome.result()


async def _next_message(sent: AsyncIterator[Message]) -> Message | None:
    return await anext(sent, None)


def _bodies(messages: Messages) -> Generator[bytes, None, None]:
    with closing(messages):
        for message in messages:
            yield message.get("body", b"")


async def _bodies_async(messages: Messages) -> AsyncIterator[bytes]:
    try:
        while message := await sync_to_async(lambda: next(messages, None))():
            yield message.get("body", b"")
    finally:
        await sync_to_async(messages.close)()
