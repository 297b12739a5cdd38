"""OpenTelemetry spans, by the messaging conventions. A message carries its context as `traceparent`.

No span holds a body, a key or an error's text, since any of them may be sensitive.
"""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, SpanKind, StatusCode, TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import Outgoing
from postroad.core.runs.signals import Snooze, Wait
from postroad.core.runs.unit_of_work import UnitOfWork

Step = Callable[[UnitOfWork], Coroutine[Any, Any, None]]

_W3C = TraceContextTextMapPropagator()
_HEADERS = ("traceparent", "tracestate")
_MOST_LINKS = 128  # as many as the SDK keeps


class Spans:
    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self._tracer = provider.get_tracer("postroad")

    def create(self, outgoing: Outgoing, keep_context: bool = True) -> None:
        """Give a message its context: a span under the current one."""
        headers = limits.decode_headers(outgoing.headers)
        if keep_context and "traceparent" in headers:
            return
        attributes = _attributes("postroad", "create", outgoing)
        span = self._tracer.start_span(f"create {outgoing.channel}", None, SpanKind.PRODUCER, attributes)
        headers.pop("tracestate", None)
        _W3C.inject(headers, trace.set_span_in_context(span))
        with suppress(InvalidMessage):  # headers that are at their limit go untraced
            outgoing.headers = limits.encode_headers(headers)
        span.end()

    def around(self, step: Step) -> Step:
        return partial(self._process, step)

    async def _process(self, step: Step, work: UnitOfWork) -> None:
        delivery, scope = work.delivery, work.scope
        attributes = _attributes("postroad", "process", None if work.members else delivery)
        attributes["messaging.consumer.group.name"] = scope.bus
        attributes["messaging.destination.subscription.name"] = scope.options.name
        channels = {each.channel for each in work.deliveries}
        if work.members:
            attributes["messaging.batch.message_count"] = len(work.deliveries)
            if len(channels) == 1:
                attributes["messaging.destination.name"] = delivery.channel
        else:
            attributes["postroad.attempt"] = delivery.attempts + 1
        with self._tracer.start_as_current_span(
            f"process {delivery.channel}" if len(channels) == 1 else "process",
            Context() if work.members else _context(delivery),
            SpanKind.CONSUMER,
            attributes,
            _links(work.deliveries),
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                await step(work)
            except (Wait, Snooze):
                span.set_attribute("postroad.waits", True)
                raise
            except BaseException as error:
                _fail(span, type(error).__qualname__)
                raise
            for outgoing in work.outgoing:
                self.create(outgoing, keep_context=False)  # a routed envelope has its earlier one

    def sent(self, system: str, deliveries: Sequence[Delivery], statuses: Sequence[str], began: int) -> None:
        """Record a broker's answer for each message of a batch that left at `began`, in nanoseconds."""
        for delivery, status in zip(deliveries, statuses, strict=True):
            span = self._tracer.start_span(
                f"send {delivery.channel}",
                _context(delivery),
                SpanKind.CLIENT,
                _attributes(system, "send", delivery),
                _links([delivery]),
                began,
            )
            if status != "confirmed":
                _fail(span, status)
            span.end()


def _attributes(system: str, operation: str, message: Outgoing | Delivery | None) -> dict[str, str | int]:
    attributes: dict[str, str | int] = {
        "messaging.system": system,
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
    }
    if message is not None:
        attributes["messaging.destination.name"] = message.channel
        attributes["messaging.message.id"] = message.id
        attributes["messaging.message.conversation_id"] = message.correlation_id or message.id
    return attributes


def _context(delivery: Delivery) -> Context:
    headers = delivery.headers
    return _W3C.extract({name: str(headers[name]) for name in _HEADERS if name in headers}, Context())


def _links(deliveries: Sequence[Delivery]) -> list[Link]:
    found = (trace.get_current_span(_context(each)).get_span_context() for each in deliveries[:_MOST_LINKS])
    return [Link(context) for context in found if context.is_valid]


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
