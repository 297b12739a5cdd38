"""Protobuf in Confluent's wire format."""

import base64
from collections.abc import Mapping
from typing import Any

from postroad.codecs.registry import PREFIX_SIZE, Registry, registration_refusal
from postroad.core.errors import DeclarationError, InvalidMessage, MissingExtra
from postroad.core.serialization.codecs import Codec

_MAX_DEPTH = 100  # of nested message definitions


class Protobuf:
    """Protobuf in Confluent's wire format, for a class that `protoc` generated. Pass one as `codec=`.

    It needs the `protobuf` extra. One instance may serve several classes. It asks the registry once for each
    schema, when the first message needs it.

    Args:
        registry: The schema registry's URL, or the settings of confluent-kafka's `SchemaRegistryClient`.
        subject: The subject of the schema that is sent. The default is the message's full name.
        register: Whether to register the schema and the files that it imports. If not, they must be in the
            registry already.

    Raises:
        DeclarationError: The registry's settings are invalid.
        MissingExtra: The `protobuf` extra is not installed.
    """

    def __init__(
        self, registry: str | Mapping[str, Any], *, subject: str | None = None, register: bool = True
    ) -> None:
        try:
            import confluent_kafka.schema_registry.protobuf  # noqa: F401
        except ImportError:
            raise MissingExtra("Protobuf", "protobuf") from None
        self._registry, self._subject, self._registers = Registry(registry, "protobuf"), subject, register

    def __call__(self, cls: type) -> Codec[Any]:
        """Build the codec for one message class."""
        if not hasattr(cls, "DESCRIPTOR"):
            raise DeclarationError(f"{cls.__name__}: the Protobuf codec takes a class that protoc generated")
        return _ProtobufCodec(cls, self._registry, self._subject, self._registers)


class _ProtobufCodec:
    """A body's prefix is a schema's id, and then the indexes that lead to one message in that schema."""

    content_type = "application/x-protobuf"

    def __init__(self, cls: Any, registry: Registry, subject: str | None, registers: bool) -> None:
        self._cls, self._registry, self._registers = cls, registry, registers
        self._name: str = cls.DESCRIPTOR.full_name
        self._subject = subject or self._name
        self._own_prefix: bytes | None = None
        self._checked_prefixes: set[bytes] = set()

    def encode(self, message: Any) -> bytes:
        payload: bytes = message.SerializeToString(deterministic=True)
        if self._own_prefix is None:
            self._own_prefix = self._register(message, len(payload))
            self._checked_prefixes.add(self._own_prefix)
        return self._own_prefix + payload

    def _register(self, message: Any, size: int) -> bytes:
        """Confluent's serializer registers the imported files too. Only its prefix is kept."""
        from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
        from confluent_kafka.serialization import MessageField, SerializationContext

        settings = {
            "auto.register.schemas": self._registers,
            "subject.name.strategy": lambda *_: self._subject,
        }
        with self._registry.request(registration_refusal(self._subject, self._registers)) as client:
            serialize = ProtobufSerializer(self._cls, client, settings)
            body: Any = serialize(message, SerializationContext(self._subject, MessageField.VALUE))
        return bytes(body[: len(body) - size])

    def decode(self, body: bytes) -> Any:
        indexes, start = _read_indexes(body)
        if (prefix := body[:start]) not in self._checked_prefixes:
            # Protobuf would read another message's bytes without complaint, as wrong or missing fields.
            if (name := self._name_in_schema(body, indexes)) != self._name:
                raise InvalidMessage(f"its schema says that it is a {name}, and not a {self._name}")
            self._checked_prefixes.add(prefix)
        return self._cls.FromString(body[start:])

    def _name_in_schema(self, body: bytes, indexes: list[int]) -> str:
        from google.protobuf.descriptor_pb2 import FileDescriptorProto  # type: ignore[import-untyped]

        schema = self._registry.writers_schema(body, "PROTOBUF", "serialized")
        file = FileDescriptorProto.FromString(base64.b64decode(schema.schema_str or ""))
        names, messages = [file.package], file.message_type
        for index in indexes:
            if index >= len(messages):
                raise InvalidMessage("it names a message that its schema does not have")
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return ".".join(filter(None, names))


def _read_indexes(body: bytes) -> tuple[list[int], int]:
    """The indexes, and where the payload starts. They follow their count, and none stands for `[0]`."""
    count, position = _read_number(body, PREFIX_SIZE)
    if count > _MAX_DEPTH:
        raise _malformed()
    indexes = []
    for _ in range(count):
        index, position = _read_number(body, position)
        indexes.append(index)
    return indexes or [0], position


def _read_number(body: bytes, start: int) -> tuple[int, int]:
    """Read a zigzag varint, which must not be negative, and return the position after it too."""
    value = 0
    for size, byte in enumerate(body[start : start + 5]):
        value |= (byte & 0x7F) << 7 * size
        if byte < 0x80:
            if value & 1:
                break
            return value >> 1, start + size + 1
    raise _malformed()


def _malformed() -> InvalidMessage:
    return InvalidMessage(
        "it is not in Confluent's wire format, which has message indexes after a schema's id"
    )
