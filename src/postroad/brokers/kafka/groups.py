"""A service's consumer group: one for each of its stores."""

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from postroad.brokers.kafka.health import Health
from postroad.brokers.kafka.settings import Settings
from postroad.brokers.protocol import BrokerError
from postroad.brokers.shard import are_rivals


def group_of(service: str) -> str:
    return f"postroad.{service}"


def refuse_rivals(settings: Settings, service: str) -> None:
    """A new group starts at the oldest record, and so would handle again what another store has."""
    health = Health(settings)
    admin = settings.admin(AdminClient, health.on_error)
    try:
        listed = admin.list_consumer_groups(request_timeout=settings.timeout).result()
        groups, errors = [group.group_id for group in listed.valid], listed.errors
    except KafkaException as failure:
        groups, errors = [], [failure.args[0]]
    if errors and settings.share:  # any other service does without, as not every cluster lists its groups
        raise health.explain(errors[0])
    for group in groups:
        if are_rivals(group, group_of(service)):
            raise BrokerError(
                f"another store of this service reads the same keys from {settings.address}, as the "
                f"consumer group {group!r}: give each store its own share, out of the number "
                "that the service began with"
            )
