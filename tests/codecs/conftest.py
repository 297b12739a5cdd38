import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from servers.schema_registry import SchemaRegistry


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


@pytest.fixture
def client(registry):
    """Confluent's own client, for its serializers."""
    with SchemaRegistryClient({"url": registry.url}) as opened:
        yield opened
