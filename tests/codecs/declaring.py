"""Declares a class as a message, for tests that work on its bytes."""

from confluent_kafka.serialization import MessageField, SerializationContext

from postroad import event
from postroad.core.messages.types import message_type

CONTEXT = SerializationContext("orders", MessageField.VALUE)
BY_TOPIC = {"subject.name.strategy": lambda context, name: f"{context.topic}-value"}


class Declared:
    """Encodes as `send` does, and decodes as a worker does."""

    def __init__(self, cls, codec):
        self._type = message_type(event("codecs.declared", codec=codec)(cls))
        self.decode = self._type.decode

    def encode(self, message):
        return self._type.round_trip.encode(message)[0]
