"""Gives each run a span, once the application has set a tracer provider."""

from postroad.telemetry import tracing
from postroad.worker.middleware_protocol import Middleware, Step


class Tracing(Middleware):
    def around_step(self, step: Step) -> Step:
        spans = tracing.spans()
        return spans.around(step) if spans else step
