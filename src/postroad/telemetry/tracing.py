"""Finds out whether the application traces, without importing OpenTelemetry if it does not."""

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from postroad.telemetry.spans import Spans

_FLUSH_MILLISECONDS = 3000


def spans() -> "Spans | None":
    """None until a tracer provider is set. Asked once for each send call and each batch."""
    trace = sys.modules.get("opentelemetry.trace")
    # Another thread may be halfway through importing it.
    current = getattr(trace, "get_tracer_provider", None)
    return _spans_of(current()) if current else None


@cache
def _spans_of(provider: Any) -> "Spans | None":
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider

    if isinstance(provider, NoOpTracerProvider | ProxyTracerProvider):
        return None
    from postroad.telemetry.spans import Spans

    return Spans(provider)


def flush() -> None:
    """A worker leaves without running exit handlers, so the SDK's own would never export its last spans."""
    if (found := spans()) and (force_flush := getattr(found.provider, "force_flush", None)):
        force_flush(_FLUSH_MILLISECONDS)
