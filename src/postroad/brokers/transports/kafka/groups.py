"""Consumer groups. A service has one for each of its stores."""

from collections.abc import Collection

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from postroad.brokers.protocol import BrokerError
from postroad.brokers.transports.kafka.handover import commands_taken
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.merging import Partition
from postroad.brokers.transports.kafka.settings import GROUP_PREFIX, Settings
from postroad.brokers.transports.kafka.shards import groups_overlap

# Not every cluster shows every group. Asking again would not help with these.
_NOT_SHOWN = (
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.GROUP_ID_NOT_FOUND,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
)


class Groups:
    """The cluster's groups at this moment, as far as the user may describe them."""

    def __init__(self, settings: Settings, service: str) -> None:
        self._settings = settings
        self._own = settings.group_of(service)
        self._health = Health(settings)
        self._admin = settings.admin(AdminClient, self._health.on_error)
        try:
            listed = self._admin.list_consumer_groups(request_timeout=settings.timeout).result()
            self._names, self._errors = [group.group_id for group in listed.valid], listed.errors
        except KafkaException as failure:
            self._names, self._errors = [], [failure.args[0]]
        if self._errors and settings.shard:  # Only a shard insists on seeing them.
            raise self._health.explain(self._errors[0])

    def check_no_overlap(self) -> None:
        """A new group starts at the oldest record, so it would handle again what another store has."""
        for group in self._names:
            if groups_overlap(group, self._own):
                raise BrokerError(
                    f"another store of this service reads the same keys from {self._settings.address}, as "
                    f"the consumer group {group!r}: give each store its own `share`, out of the number "
                    "that the service began with"
                )

    def taken_by_others(self, command_topics: Collection[str]) -> dict[Partition, int]:
        """The offsets below which other services, which had the handlers before, have taken the commands."""
        if not command_topics:
            return {}
        requests = [
            self._admin.list_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(name)], request_timeout=self._settings.timeout
            )[name]
            for name in self._names
            if name.startswith(GROUP_PREFIX) and name != self._own
        ]
        # All are awaited first, so that no error drops the client while a request is under way.
        failures = [failure.args[0] for each in requests if (failure := each.exception())]
        for error in (*self._errors, *failures):
            if error.code() not in _NOT_SHOWN:
                raise self._health.explain(error)
        taken: dict[Partition, int] = {}
        for answer in (each.result() for each in requests if not each.exception()):
            for each in answer.topic_partitions or ():
                if each.topic in command_topics and (offset := commands_taken(each)):
                    partition = each.topic, each.partition
                    taken[partition] = max(offset, taken.get(partition, 0))
        return taken
