"""Codecs: how messages become bytes and back. Give one to a message declaration as `codec=`."""

from postroad.core.errors import CodecUnavailable
from postroad.core.serialization.codecs import Codec, json_codec
from postroad.core.serialization.custom import CodecFactory, SchemaCodec

__all__ = ["Codec", "CodecFactory", "CodecUnavailable", "SchemaCodec", "json_codec"]
