"""Records a service's backlog in a broker, and drops the interests that none of its subscriptions has now."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress

from postroad.brokers.checked import call
from postroad.brokers.protocol import BrokerError, Exchange, Interest, Monitor, Place, Queue, Topic, Transport
from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.routing import INTERNAL_CHANNELS
from postroad.core.errors import DeclarationError, StoreError
from postroad.sending.intake import Intake
from postroad.stores.protocol import Store
from postroad.stores.subscriptions.brokers import Reading, StoredInterest

INTERVAL, _TICK = 5.0, 0.1  # seconds

_PLACES = {cls.__name__: cls for cls in (Queue, Exchange, Topic)}


class BrokerMonitor:
    """It is a `Source` only to get a thread. Intake reports an unreachable broker, so this does not."""

    def __init__(self, link: BrokerLink) -> None:
        self.name = f"monitor of {link.broker}"
        self._link = link
        self._monitor: Monitor | None = None

    def serve(self, intake: Intake) -> None:
        link, store = self._link, intake.app.store
        has_recorded = False
        with ExitStack() as stack:
            stack.callback(self._disconnect)
            while not intake.stop.is_set():
                with suppress(StoreError):
                    if not has_recorded:
                        store.brokers.record_reading(link.service, link.broker, self._reading(store))
                        has_recorded = intake.is_idle = True
                    if link.intake_has_tried.wait(_TICK) and not link.intake_problem:
                        self._measure(store, intake.worker)
                intake.stop.wait(INTERVAL if link.intake_has_tried.is_set() else 0)

    def _reading(self, store: Store) -> Reading:
        link, routes = self._link, self._link.transport.routes
        interests = [
            StoredInterest(name, kind, _described(routes.get(name))) for name, kind in link.interests
        ]
        return Reading(link.consumer_name(store), interests, link.transport.keeps_history)

    def _measure(self, store: Store, worker: int) -> None:
        link = self._link
        try:
            self._withdraw_unused(store, worker)
            self._monitor = self._monitor or call(
                link.transport, "monitor", link.consumer_name(store), link.interests
            )
            if self._monitor:
                store.brokers.record_backlogs(
                    link.service, link.broker, dict(call(self._monitor, "backlogs"))
                )
        except (BrokerError, DeclarationError):
            self._disconnect()

    def _withdraw_unused(self, store: Store, worker: int) -> None:
        link, reading = self._link, self._reading(store)
        own, needed = {each.channel for each in link.interests}, list(map(_source, reading.interests))

        def find_unused() -> list[StoredInterest]:
            return store.brokers.replaced(link.service, link.broker, worker, reading) + [
                each
                for each in store.brokers.without_subscription(link.service, link.broker)
                if each.channel not in own and not each.channel.startswith(INTERNAL_CHANNELS)
            ]

        for each in find_unused():
            transport = link.transport.with_routes(_routes([each]))
            if _source(each) not in needed:
                call(transport, "withdraw", link.service, [each.channel])
            if each in find_unused():
                store.brokers.forget_interests(link.service, link.broker, [each])
            else:  # Newer code has subscribed meanwhile, and may have declared just before we withdrew.
                call(transport, "declare", link.service, [Interest(each.channel, each.kind)])

    def _disconnect(self) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor:
            monitor.close()


def measure(transport: Transport, reading: Reading) -> Mapping[str, int] | None:
    """Measure once, without the application's code."""
    interests = [Interest(each.channel, each.kind) for each in reading.interests]
    monitor = call(transport.with_routes(_routes(reading.interests)), "monitor", reading.consumer, interests)
    if monitor is None:
        return None
    with closing(monitor):
        return dict(call(monitor, "backlogs"))


def _described(place: Place | None) -> list[str | None]:
    return [type(place).__name__, *vars(place).values()] if place else []


def _source(interest: StoredInterest) -> list[str]:
    """It is equal for two interests that share one binding. A routing key defaults to the channel."""
    return [interest.channel if each is None else each for each in interest.place or [None]]


def _routes(interests: Iterable[StoredInterest]) -> dict[str, Place]:
    return {each.channel: _PLACES[str(each.place[0])](*each.place[1:]) for each in interests if each.place}
