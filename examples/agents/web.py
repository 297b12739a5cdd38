"""Starts, streams, approves and cancels research runs. It has no sign-in, so keep it on loopback."""

import uuid
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from research import Decided, Ended, Proposed, Research, bus
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from postroad import InvalidMessage


async def page(request: Request) -> Response:
    return FileResponse(Path(__file__).with_name("index.html"))


async def start(request: Request) -> Response:
    run, form = str(uuid.uuid4()), await request.json()
    await bus.asend(
        Research(run, form.get("topic"), form.get("budget"))
    )  # The run's id is its correlation id.
    return JSONResponse({"run": run})


async def events(request: Request) -> Response:
    updates = bus.awatch(request.path_params["run"], after=request.headers.get("last-event-id"))

    async def stream() -> AsyncIterator[bytes]:
        async for update in updates:
            if update.kind == "progress" or isinstance(update.value, Proposed | Ended):
                name = "progress" if update.kind == "progress" else type(update.value).__name__.lower()
                data = msgspec.json.encode({"call": update.envelope.id, "value": update.value})
                yield b"id: %d\nevent: %s\ndata: %s\n\n" % (update.cursor, name.encode(), data)

    return StreamingResponse(stream(), media_type="text/event-stream")


async def decide(request: Request) -> Response:
    await bus.asend(Decided(request.path_params["run"], (await request.json()).get("is_approved")))
    return JSONResponse({})


async def cancel(request: Request) -> Response:
    return JSONResponse({"withdrawn": await bus.acancel(correlation_id=request.path_params["run"])})


async def refuse(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 400)


# A browser lets no other site send PUT or DELETE here, so no other site can spend the budget.
app = Starlette(
    routes=[
        Route("/", page),
        Route("/runs/new", start, methods=["PUT"]),
        Route("/runs/{run}", cancel, methods=["DELETE"]),
        Route("/runs/{run}/events", events),
        Route("/runs/{run}/decision", decide, methods=["PUT"]),
    ],
    middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1"])],
    exception_handlers={InvalidMessage: refuse},
)
