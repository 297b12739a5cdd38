"""`Protobuf`, checked both ways against confluent-kafka's own serializers."""

import pytest
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from postroad import DeclarationError, InvalidMessage
from postroad.codecs import CodecUnavailable, Protobuf
from tests.codecs.declaring import BY_TOPIC, CONTEXT, Declared

MONEY = """name: "money.proto" package: "shop" syntax: "proto3"
message_type { name: "Money" field { name: "cents" number: 1 type: TYPE_INT64 } }"""
ORDERS = """name: "orders.proto" package: "shop" syntax: "proto3"
dependency: ["money.proto", "google/protobuf/timestamp.proto"]
message_type { name: "Placed" field { name: "id" number: 1 type: TYPE_STRING } %s }
message_type {
    name: "Order"
    nested_type {
        name: "Paid"
        field { name: "id" number: 1 type: TYPE_STRING }
        field { name: "total" number: 2 type_name: ".shop.Money" }
        field { name: "at" number: 3 type_name: ".google.protobuf.Timestamp" }
    }
}"""


def generated(name, added_field=""):
    """The class that protoc would generate."""
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    for text in MONEY, ORDERS % added_field:
        pool.AddSerializedFile(
            text_format.Parse(text, descriptor_pb2.FileDescriptorProto()).SerializeToString()
        )
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}"))


Placed, Paid = generated("Placed"), generated("Order.Paid")


def theirs(client, message):
    return ProtobufSerializer(type(message), client, BY_TOPIC)(message, CONTEXT)


@pytest.mark.parametrize(
    "message", [Placed(id="a"), Placed(), Paid(id="a", total={"cents": 5}, at={"seconds": 9})]
)
def test_the_bytes_are_those_of_confluents_serializers(registry, client, message):
    cls = type(message)
    body = Declared(cls, Protobuf(registry.url)).encode(message)
    assert list(registry.subjects) == ["money.proto", cls.DESCRIPTOR.full_name]
    assert ProtobufDeserializer(cls, BY_TOPIC)(body, CONTEXT) == message
    assert theirs(client, message) == body
    read, before = Declared(cls, Protobuf(registry.url)).decode, len(registry.requests)
    assert [read(body), read(body)] == [message, message]
    assert len(registry.requests) == before + 1


def test_a_newer_schema_is_read(registry, client):
    newer = generated("Placed", 'field { name: "shop" number: 2 type: TYPE_STRING }')
    assert Declared(Placed, Protobuf(registry.url)).decode(theirs(client, newer(id="a", shop="x"))).id == "a"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"", "wire format"),
        (b"\n\x04abc\0", "wire format"),
        (b"\0\0\0\0\2\x01", "wire format"),
        (b"\0\0\0\0\2\xfe\xff\x7f", "wire format"),
        (b"\0\0\0\0\x63\0", "schema id 99 is unknown"),
        (b"\0\0\0\0\2\2\x08", "a message that its schema does not have"),
        (b"\0\0\0\0\2\4\2\0\n\1a", "it is a shop.Order.Paid, and not a shop.Placed"),
        (b"\0\0\0\0\2\0\n\5a", "Error parsing"),
    ],
)
def test_a_bad_body_is_invalid(registry, client, body, complaint):
    theirs(client, Placed())
    with pytest.raises(InvalidMessage, match=complaint):
        Declared(Placed, Protobuf(registry.url)).decode(body)


def test_an_outage_is_transient_both_ways(registry, client):
    body, registry.answer = theirs(client, Placed(id="a")), (503, {})
    with pytest.raises(CodecUnavailable):
        Declared(Placed, Protobuf(registry.url)).decode(body)
    with pytest.raises(CodecUnavailable):
        Declared(Placed, Protobuf(registry.url)).encode(Placed())


def test_a_schema_may_have_to_be_registered_already(registry, client):
    placed = Declared(Placed, Protobuf(registry.url, subject="orders-value", register=False))
    with pytest.raises(InvalidMessage, match="not under 'orders-value'"):
        placed.encode(Placed())
    assert theirs(client, Placed()) == placed.encode(Placed())


def test_another_kind_of_class_is_refused(registry):
    with pytest.raises(DeclarationError, match="protoc"):
        Declared(dict, Protobuf(registry.url))
