import json
import subprocess
import sys
import uuid

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from postroad.testing import Harness
from tests.support.shop import CARD
from tests.support.waiting import eventually

SHOP = "tests.support.shop_app"


@pytest.fixture
def project(sqlite_url, new_project):
    return new_project(sqlite_url)


@pytest.fixture
def tracing(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)  # setting it cannot be undone
    return provider.get_tracer("test"), exporter.get_finished_spans


def test_spans_follow_a_message_and_its_effects(project, tracing):
    shop, (tracer, finished) = project.load(SHOP), tracing
    with Harness(shop.bus) as harness:
        with tracer.start_as_current_span("checkout"):
            shop.bus.send(shop.Place("o-1", "ada"))
        harness.drain()
    spans = {span.name: span for span in finished()}
    names = ["create orders.place", "process orders.place", "create orders.placed", "process orders.placed"]
    for parent, child in zip(["checkout", *names], names, strict=False):
        assert spans[child].parent.span_id == spans[parent].context.span_id
    assert [spans[name].kind.name for name in names] == ["PRODUCER", "CONSUMER"] * 2
    assert dict(spans["process orders.place"].attributes) == {
        "messaging.system": "postroad",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "orders.place",
        "messaging.destination.subscription.name": "place",
        "messaging.consumer.group.name": "shop",
        "messaging.message.id": "o-1",
        "messaging.message.conversation_id": "o-1",
        "postroad.attempt": 1,
    }


def test_a_failure_is_marked_without_its_text_and_a_wait_is_no_error(project, tracing):
    shop, (_, finished) = project.load(SHOP), tracing
    with Harness(shop.bus, raise_errors=False) as harness:
        shop.bus.send(shop.Place("o-1", "ada", "gold"), headers={"traceparent": 7})
        shop.bus.send(shop.Place("o-2", "bob", "new"))
        harness.drain()
    runs = {span.attributes["messaging.message.id"]: span for span in finished() if "process" in span.name}
    assert (runs["o-1"].status.is_ok, runs["o-1"].attributes["error.type"]) == (False, "LookupError")
    assert runs["o-2"].status.is_ok
    assert not any(CARD in span.to_json() for span in finished())


def test_a_batch_links_to_each_message(project, tracing):
    shop, (_, finished) = project.load(SHOP), tracing

    @shop.bus.handler
    def count(events: list[shop.Listed]) -> None:
        pass

    with Harness(shop.bus) as harness:
        shop.bus.send_many(shop.Listed(item) for item in "abc")
        harness.drain()
    created = {span.context.span_id for span in finished() if span.name == "create items.listed"}
    runs = [span for span in finished() if span.name == "process items.listed"]
    assert {link.context.span_id for run in runs for link in run.links} == created
    assert sum(run.attributes["messaging.batch.message_count"] for run in runs) == len(created) == 3


def test_without_a_tracer_nothing_is_imported_or_added(project):
    shop = project.load(SHOP)
    shop.bus.send(shop.Listed("the API is imported here, but has no provider"))
    script = "import app, sys; app.bus.send(app.Listed('tea')); assert 'opentelemetry' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=project.folder, check=True)
    assert project.query("select headers from postroad_message") == [(None,), (None,)]


@pytest.mark.parametrize("system", ["rabbitmq", "kafka"])
def test_one_trace_crosses_a_broker_and_workers_export_it_as_they_stop(
    request, system, tmp_path, new_project
):
    broker, namespace = request.getfixturevalue(system), f"n{uuid.uuid4().hex[:8]}"
    projects, services = [], []
    for role in "bank", "shop":
        projects.append(project := new_project(f"sqlite:///{tmp_path}/{role}.db"))
        app = project.load("tests.telemetry.apps.traced", NAMESPACE=namespace, ROLE=role, BROKER=broker.url)
        services.append(project.start(env={"TRACED": "1"}))
    trace_id = "ab" * 16
    app.bus.send(app.Order(), headers={"traceparent": f"00-{trace_id}-{'cd' * 8}-01"})
    eventually((projects[0].folder / "paid").exists, timeout=120)
    assert [service.stop() for service in services] == [0, 0]

    spans = [
        json.loads(line) for each in projects for line in (each.folder / "spans").read_text().splitlines()
    ]
    assert {span["context"]["trace_id"] for span in spans} == {f"0x{trace_id}"}
    by_id, chain = {span["context"]["span_id"]: span for span in spans}, []
    span = next(span for span in spans if span["name"] == "charge")
    while span := by_id.get(span["parent_id"]):
        chain.append(span)
    assert [span["name"].split()[0] for span in chain] == ["process", "create", "process"]
    [sent] = [
        span for span in spans if span["name"].startswith("send") and "error.type" not in span["attributes"]
    ]
    assert (sent["attributes"]["messaging.system"], by_id[sent["parent_id"]]) == (system, chain[1])
