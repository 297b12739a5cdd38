"""Consumer groups. A service has one for each of its stores."""

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from postroad.brokers.protocol import BrokerError
from postroad.brokers.transports.kafka.health import Health
from postroad.brokers.transports.kafka.settings import Settings
from postroad.brokers.transports.kafka.shards import groups_overlap


def check_no_overlap(settings: Settings, service: str) -> None:
    """A new group starts at the oldest record, so it would handle again what another store has handled."""
    health = Health(settings)
    admin = settings.admin(AdminClient, health.on_error)
    try:
        listed = admin.list_consumer_groups(request_timeout=settings.timeout).result()
        groups, errors = [group.group_id for group in listed.valid], listed.errors
    except KafkaException as failure:
        groups, errors = [], [failure.args[0]]
    if errors and settings.shard:  # Only a shard insists, because not every cluster lists its groups.
        raise health.explain(errors[0])
    for group in groups:
        if groups_overlap(group, settings.group_of(service)):
            raise BrokerError(
                f"another store of this service reads the same keys from {settings.address}, as the "
                f"consumer group {group!r}: give each store its own `share`, out of the number "
                "that the service began with"
            )
