"""Maps each channel to the Kafka topic of the same name.

A consumer creates its topics, and so does the publisher of an event. The publisher of a command does not.
The command waits in the store, where operators see it, instead of expiring unread from a topic.
"""

import re
import time
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from postroad.brokers.protocol import BrokerError, BrokerUnavailable, Interest, Routes
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.settings import Settings
from postroad.core.errors import DeclarationError
from postroad.core.messages.topics import EMPTY_SPLITS, REPLY_CHANNELS, is_pattern, matches
from postroad.core.messages.types import type_named

_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


def name_problem(topic: str) -> str | None:
    if _TOPIC_NAME.fullmatch(topic):
        return None
    return f"{topic!r} cannot name a Kafka topic: use up to 249 of a-z A-Z 0-9 . _ -, or route it to a Topic"


class Selection(NamedTuple):
    """The existing topics that some interests take."""

    topics: set[str]
    events_only: set[str]
    channels: dict[str, str]  # of the topics that are not taken by a pattern


class Topics:
    def __init__(self, settings: Settings, routes: Routes) -> None:
        self._settings = settings
        self._routes = {channel: place.name for channel, place in routes.items()}

    def topic_of(self, channel: str) -> str:
        return self._routes.get(channel, channel)

    def may_create(self, channel: str) -> bool:
        return self._settings.create_topics and channel not in self._routes

    def named(self, interests: Sequence[Interest]) -> dict[str, str]:
        """Map each topic that is consumed by name, and not by a pattern, to its channel."""
        topics: dict[str, str] = {}
        for channel in (channel for channel, _ in interests if not is_pattern(channel)):
            topic = self.topic_of(channel)
            if self._settings.shard and channel.startswith(REPLY_CHANNELS):
                topic = self._settings.shard.reply_channel(topic)
            if problem := name_problem(topic):
                raise DeclarationError(problem)
            if topics.setdefault(topic, channel) != channel:
                raise DeclarationError(f"two channels read the topic {topic!r}: keep one")
        return topics

    def of_commands(self, interests: Sequence[Interest]) -> set[str]:
        """The commands' own topics. Several services may read a bound topic, or one that `on=` names."""
        named = {channel for channel, kind in interests if kind == "command"} - self._routes.keys()
        return {name for name in named if (declared := type_named(name)) and declared.kind == "command"}

    def select(self, interests: Sequence[Interest], existing: Collection[str]) -> Selection:
        named = self.named(interests)
        for topic, channel in named.items():
            if topic not in existing and not self._is_optional(channel):
                raise self.missing(topic)
        patterns = [each for each in interests if is_pattern(each.channel)]
        any_kind = self.matching((name for name, kind in patterns if kind != "event"), existing)
        any_kind.update(topic for topic in named if topic in existing)
        events = self.matching((name for name, kind in patterns if kind == "event"), existing)
        return Selection(events | any_kind, events - any_kind, named)

    def _is_optional(self, channel: str) -> bool:
        """A service that makes no requests needs no reply topic. A reply waits at its sender for one."""
        return not self.may_create(channel) and channel.startswith((*REPLY_CHANNELS, EMPTY_SPLITS))

    def matching(self, patterns: Iterable[str], existing: Iterable[str]) -> set[str]:
        # A leading underscore marks the cluster's own topics.
        public = [topic for topic in existing if not topic.startswith("_")]
        return {topic for pattern in patterns for topic in public if matches(pattern, topic)}

    def declare(self, interests: Sequence[Interest]) -> None:
        named = self.named(interests)
        health = Health(self._settings)
        admin = self._settings.admin(AdminClient, health.on_error)
        existing = health.topics(admin, lambda: admin.poll(0))
        missing = [topic for topic in named if topic not in existing and not self._is_optional(named[topic])]
        for topic in missing:
            if not self.may_create(named[topic]):
                raise self.missing(topic)
        if missing:
            self._create(admin, health, missing)

    def missing(self, topic: str) -> BrokerUnavailable:
        return BrokerUnavailable(
            f"{self._settings.address} has no topic {topic!r}: create it, or let this user describe it"
        )

    def _create(self, admin: AdminClient, health: Health, topics: Sequence[str]) -> None:
        settings = self._settings
        requests = [NewTopic(topic, settings.partitions, settings.replicas) for topic in topics]
        for topic, creation in admin.create_topics(requests, request_timeout=settings.timeout).items():
            try:
                creation.result()
            except KafkaException as failure:
                error: KafkaError = failure.args[0]
                if error.code() < 0 or error.code() == KafkaError.REQUEST_TIMED_OUT:  # A connection error.
                    raise health.explain(error) from None
                if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise BrokerError(
                        f"{settings.address} will not create {topic!r}: {error.str()}"
                    ) from None
        # Brokers learn of a new topic a moment after the controller has created it.
        deadline = time.monotonic() + settings.timeout
        for topic in topics:
            while topic not in health.topics(admin, lambda: admin.poll(0), topic):
                if time.monotonic() > deadline:
                    raise self.missing(topic)
                time.sleep(0.02)
