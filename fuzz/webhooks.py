"""The target for `HttpSource`, which is called as an ASGI application. The first byte picks the channel."""

import asyncio
import json

from fuzz import files
from fuzz.header_lines import joined, split
from fuzz.messages import Line, bus
from fuzz.target import Target
from postroad.brokers import wire
from postroad.endpoints import HttpSource
from postroad.formats.cloudevents import CONTENT_TYPE, to_structured
from postroad.testing import Harness

TOKEN = "t" * 20
_source = HttpSource(bus, Line, "fuzz.raw", token={"acme": TOKEN}, secret="s" * 20, headers=["x-event"])


def _read(content: bytes) -> int:
    headers, body = split(content[1:])
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/fuzz.raw" if content.startswith(b"r") else "/fuzz.line",
        "headers": [(name.lower(), value) for name, value in headers],
    }
    scope["headers"].append((b"authorization", f"Bearer {TOKEN}".encode()))
    response = {}

    async def receive() -> dict[str, object]:
        return {"type": "http.request", "body": body}

    async def send(event: dict[str, object]) -> None:
        response.update(event)

    asyncio.run(_source(scope, receive, send))
    status, answer = response["status"], json.loads(response["body"])
    assert answer["id"] if status == 202 else 400 <= status < 500 and answer["detail"], response
    return status == 202


def _seeds() -> list[bytes]:
    plain = {"content-type": "application/json", "idempotency-key": '"a\\"b"', "x-event": "push"}
    seeds = [b"l" + joined(plain, files.EVENTS[0].body)]
    for channel, event in zip((b"l", b"r"), files.EVENTS, strict=True):
        binary = wire.headers_of(event, "event", "ce-") | {"content-type": event.content_type}
        seeds += [
            channel + joined(binary | {"ce-id": "%C3%A9"}, event.body),
            channel + joined({"content-type": CONTENT_TYPE}, to_structured(event)),
        ]
    return seeds


_HEADERS = "ce- %00 %ff content-length content-encoding webhook-id webhook-timestamp webhook-signature"
HTTP = Target(_read, _seeds, files.VALUES + files.ATTRIBUTES + _HEADERS, lambda: Harness(bus))
