"""Records from Confluent's Avro serializer, while the schema registry is down."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from servers.schema_registry import SchemaRegistry

from tests.brokers.foreign import create_topics, produce
from tests.codecs.declaring import BY_TOPIC, CONTEXT
from tests.support.records import dead_letters
from tests.support.waiting import eventually

FIELDS = [{"name": "sku", "type": "string"}, {"name": "cents", "type": "int"}]
SCHEMA = json.dumps({"type": "record", "name": "Price", "fields": FIELDS})


@pytest.mark.parametrize("key", ["sku", ""], ids=["decoded by intake", "decoded by the worker"])
def test_records_wait_in_order_for_the_registry(private_kafka, cluster, new_site, ns, key):
    topic = f"{ns}_prices"
    create_topics(cluster, **{topic: 1})
    with SchemaRegistry("ann:s3cret") as registry:
        url = registry.url.replace("//", "//ann:s3cret@")
        with SchemaRegistryClient({"url": url}) as client:
            serialize = AvroSerializer(client, SCHEMA, conf=BY_TOPIC)
            for cents in range(3):
                produce(
                    cluster, topic, serialize({"sku": "tea", "cents": cents}, CONTEXT), b"\0\0\0\0\2\6tea"
                )
        produce(cluster, topic, b"\0\0\0\0\x63\6jam\2", b"jam")
        registry.answer = 503, {"error_code": 50301, "message": "Starting up"}
        site = new_site("site", private_kafka.url).load("prices", KEY=key, REGISTRY=url).start()
        eventually(lambda: "Starting up" in site.service.log)
        assert (site.effects(), dead_letters(site.project)) == ([], [])
        registry.answer = None
        assert site.await_effects(3) == [("tea", "0"), ("tea", "1"), ("tea", "2")]
        [letter] = eventually(lambda: dead_letters(site.project))
    assert letter.reason == "invalid" and "schema id 99 is unknown" in letter.error
    assert "s3cret" not in site.service.log
