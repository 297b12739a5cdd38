"""The store's statistics in Prometheus's format. One scrape covers every worker."""

from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector
from starlette.responses import Response

from postroad.console.context import RequestContext
from postroad.operations import Operations
from postroad.operations.reports.overview import Total, Worker
from postroad.operations.reports.status import Status

_STATES = ("ready", "running", "scheduled", "waiting", "held", "dead")
_OUTCOMES = ("handled", "filtered", "failed", "dead")
_LABELS = ["bus", "subscription"]


def metrics(ctx: RequestContext) -> Response:
    return Response(generate_latest(_StoreCollector(ctx.api)), media_type="text/plain; version=0.0.4")


class _StoreCollector(Collector):
    def __init__(self, api: Operations) -> None:
        self._api = api

    def collect(self) -> Iterator[Metric]:
        status = self._api.status()
        yield from _backlog(status)
        yield from _outside_subscriptions(status)
        yield from _outcomes(self._api.overview.totals())
        yield from _health(status, self._api.overview.workers())


def _gauge(name: str, description: str, labels: list[str]) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"postroad_{name}", description, labels=labels)


def _backlog(status: Status) -> list[Metric]:
    messages = _gauge("messages", "Unfinished messages, by state.", [*_LABELS, "state"])
    capped = _gauge("messages_capped", "1 if a count stopped at its limit, and there are more.", _LABELS)
    oldest = _gauge("oldest_message_age_seconds", "Age of the oldest message that is due.", _LABELS)
    paused = _gauge("paused", "1 if an operator has paused the subscription.", _LABELS)
    opened = _gauge("open", "Open groups, gaps and process instances.", [*_LABELS, "kind"])
    for each in status.subscriptions:
        if each.bus:
            labels = [each.bus, each.name]
            for state in _STATES:
                messages.add_metric([*labels, state], getattr(each, state))
            capped.add_metric(labels, bool(each.at_least))
            oldest.add_metric(labels, each.oldest_seconds)
            paused.add_metric(labels, each.paused)
            for count in each.open:
                opened.add_metric([*labels, count.label], count.count)
    return [messages, capped, oldest, paused, opened]


def _outside_subscriptions(status: Status) -> list[Metric]:
    outgoing = _gauge("outgoing_messages", "Messages that a broker has yet to confirm.", ["bus"])
    unhandled = _gauge("unhandled_messages", "Messages that no handler takes.", ["channel", "state"])
    relays = {each.bus: each for each in status.subscriptions if each.pattern == "relay"}
    for bus in _buses(status):
        states = [state for state in _STATES if state != "dead" and bus in relays]
        outgoing.add_metric([bus], sum(getattr(relays[bus], state) for state in states))
    for each in status.subscriptions:
        for state in () if each.bus else ("scheduled", "waiting", "dead"):
            unhandled.add_metric([each.channel, state], getattr(each, state))
    incoming = _gauge("broker_messages", "Messages that wait in a broker.", ["bus", "broker", "place"])
    for backlog in status.brokers:
        for place, count in () if backlog.is_stale else backlog.messages.items():
            incoming.add_metric([backlog.bus, backlog.broker, place], count)
    return [outgoing, unhandled, incoming]


def _outcomes(totals: list[Total]) -> list[Metric]:
    outcomes = CounterMetricFamily("postroad_outcomes", "Runs, by outcome.", labels=[*_LABELS, "outcome"])
    seconds = SummaryMetricFamily("postroad_handler_seconds", "Time in runs that succeeded.", labels=_LABELS)
    for each in totals:
        for outcome in _OUTCOMES:
            outcomes.add_metric([each.bus, each.subscription, outcome], getattr(each, outcome))
        seconds.add_metric([each.bus, each.subscription], each.handled, each.seconds)
    return [outcomes, seconds]


def _health(status: Status, workers: list[Worker]) -> list[Metric]:
    alive = _gauge("workers", "Worker processes that are alive.", ["bus"])
    up = _gauge("source_up", "1 if no worker reports a problem with a broker or folder.", ["bus", "source"])
    for bus in _buses(status):
        alive.add_metric([bus], status.workers.get(bus, 0))
    sources: dict[tuple[str, str], bool] = {}
    for worker in workers:
        for source in worker.sources if worker.is_alive else ():
            name = worker.bus, source.name
            sources[name] = sources.get(name, True) and source.problem is None
    for name, is_up in sources.items():
        up.add_metric(name, is_up)
    return [alive, up]


def _buses(status: Status) -> list[str]:
    return sorted({each.bus for each in status.subscriptions if each.bus})
