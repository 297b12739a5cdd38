"""Codecs: how messages become bytes and back. Give one to a message declaration as `codec=`."""

from postroad.codecs.avro import Avro
from postroad.codecs.avro_schemas import Digits
from postroad.codecs.debezium import Change, Debezium
from postroad.codecs.protobuf import Protobuf
from postroad.core.errors import CodecUnavailable
from postroad.core.serialization.codecs import Codec, json_codec
from postroad.core.serialization.custom import CodecFactory, SchemaCodec

__all__ = [
    "Avro",
    "Change",
    "Codec",
    "CodecFactory",
    "CodecUnavailable",
    "Debezium",
    "Digits",
    "Protobuf",
    "SchemaCodec",
    "json_codec",
]
