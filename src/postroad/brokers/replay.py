"""Rebuilds one subscription from a broker that keeps its messages, on an operator's request."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from postroad.brokers.bindings import Binding
from postroad.brokers.checked import call
from postroad.brokers.conversion import Converter, with_problem_header
from postroad.brokers.protocol import BrokerError, History, Interest, Received, Shard
from postroad.brokers.record_keys import Aliases, Keyed, align_keys, read_aliases
from postroad.brokers.relay.link import BrokerLink
from postroad.brokers.sharding import admits
from postroad.core.errors import PostroadError
from postroad.core.messages import topics
from postroad.core.messages.outgoing import Outgoing
from postroad.sending.intake import Intake
from postroad.stores.protocol import MAX_BATCH
from postroad.stores.queues.broker_replays import ReplayJob
from postroad.telemetry.logs import log

_POLL, _SHORT_POLL = 1.0, 0.1  # seconds


class ReplayableBroker(NamedTuple):
    link: BrokerLink
    converter: Converter
    places: Mapping[str, Binding]


class BrokerReplay:
    name = "replay from the broker"

    def __init__(self, brokers: Sequence[ReplayableBroker], shard: Shard | None) -> None:
        self._brokers = brokers
        self._shard = shard

    def serve(self, intake: Intake) -> None:
        intake.is_idle = True  # The job is in the store, where `--until-idle` sees it.
        replays, has_failed = intake.app.store.broker_replays, False
        while not intake.stop.is_set():
            job = None
            try:
                if job := replays.next_for(intake.app.name, intake.worker):
                    self._work(intake, job)
                if has_failed:
                    intake.set_problem(None)
                has_failed = False
            except PostroadError as error:
                if job:
                    intake.set_problem(f"{job.name}: {error}")
                    has_failed = True
            if has_failed or not job:
                intake.stop.wait(_POLL)

    def _work(self, intake: Intake, job: ReplayJob) -> None:
        replays, taken = intake.app.store.broker_replays, _event_topics(intake, job)
        if job.last is None:
            replays.reserve(job, sum(history.size for _, history in self._histories(intake, job, taken)))
            return  # The histories must be opened again, so that they reach all that was stored before.
        while replays.has_older_transactions(job):
            if intake.stop.wait(_SHORT_POLL):
                return
        if not _await_relay(intake, job, taken):
            return
        for broker, history in self._histories(intake, job, taken):
            aliases: Aliases = {}
            while (batch := call(history, "read", MAX_BATCH)) is not None:
                if intake.stop.is_set():
                    return
                self._copy(intake, job, broker.converter, batch, aliases)
        replays.finish(job)
        log.info("%s: the broker's events are queued again", job.name)

    def _copy(
        self,
        intake: Intake,
        job: ReplayJob,
        converter: Converter,
        batch: Sequence[tuple[Received, bool]],
        aliases: Aliases,
    ) -> None:
        store, taken = intake.app.store, _event_topics(intake, job)
        messages, keyed = list[tuple[Outgoing, bool]](), list[Keyed]()
        for received, is_acknowledged in batch:
            converted, its_keyed = converter.convert([received])
            messages += [(each, is_acknowledged) for _, each in converted]
            keyed += its_keyed
        # The copies must have the same keys as the live messages after them. So they start from intake's
        # aliases, and leave their own where intake has none.
        stored = read_aliases(store, keyed)
        own = {name: aliases[name] for each in keyed if (name := (each.place, each.record_key)) in aliases}
        changed = align_keys(keyed, stored | own)
        aliases.update(changed)
        store.broker_replays.add(
            job,
            [
                (with_problem_header(each), is_acknowledged)
                for each, is_acknowledged in messages
                if each.kind == "event" and _takes(taken, each.channel)
                if not self._shard or admits(intake.app.name, self._shard, each)
            ],
        )
        unknown = {name: each for name, each in changed.items() if stored.get(name) in (None, own.get(name))}
        store.key_aliases.write(unknown, intake.app.retention)

    def _histories(
        self, intake: Intake, job: ReplayJob, taken: list[str]
    ) -> Iterator[tuple[ReplayableBroker, History]]:
        for broker in self._brokers:
            if interests := [each for each in broker.link.interests if _feeds(broker, each, taken)]:
                service = broker.link.consumer_name(intake.app.store)
                with closing(
                    call(broker.link.transport, "history", service, interests, job.since)
                ) as history:
                    yield broker, history


def _await_relay(intake: Intake, job: ReplayJob, taken: list[str]) -> bool:
    """This service's own events are part of the history only once they are published."""
    replays, began = intake.app.store.broker_replays, time.monotonic()
    while channels := [each for each in replays.unrelayed_channels(job) if _takes(taken, each)]:
        if time.monotonic() - began > _POLL:
            raise BrokerError(f"the replay waits for the relay to publish earlier events of {channels[0]!r}")
        if intake.stop.wait(_SHORT_POLL):
            return False
    return True


def _takes(taken: list[str], channel: str) -> bool:
    return any(topics.matches(topic, channel) for topic in taken)


def _event_topics(intake: Intake, job: ReplayJob) -> list[str]:
    for each in intake.app.subscriptions:
        if each.name == job.name:
            return [topic for topic, role in each.routes(intake.app.name) if role == "subscriber"]
    raise BrokerError("this code does not have that subscription: deploy code that does, or unsubscribe it")


def _feeds(broker: ReplayableBroker, interest: Interest, taken: list[str]) -> bool:
    binding = broker.places.get(interest.channel)
    return not set(binding.channels if binding else [interest.channel]).isdisjoint(taken)
