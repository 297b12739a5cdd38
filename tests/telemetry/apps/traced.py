"""A shop or a bank, depending on ROLE. With TRACED set, workers export their spans only as they stop."""

import os
from dataclasses import dataclass
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from postroad import Bus, command

NAMESPACE, ROLE = os.environ["NAMESPACE"], os.environ["ROLE"]

if os.environ.get("TRACED"):
    spans = Path("spans").open("a")  # noqa: SIM115 (the exporter writes to it until the worker exits)
    exporter = ConsoleSpanExporter(out=spans, formatter=lambda s: s.to_json(None) + "\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=10**6))


@command(f"{NAMESPACE}.order")
@dataclass
class Order:
    pass


@command(f"{NAMESPACE}.pay")
@dataclass
class Pay:
    pass


bus = Bus(f"{NAMESPACE}-{ROLE}", broker=os.environ["BROKER"])

if ROLE == "shop":

    @bus.handler
    def order(order: Order) -> Pay:
        return Pay()
else:

    @bus.handler
    async def pay(payment: Pay) -> None:
        with trace.get_tracer("bank").start_as_current_span("charge"):
            Path("paid").touch()
