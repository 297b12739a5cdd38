"""Adapts a user's codec, and reports any way in which it breaks the `Codec` interface."""

from collections.abc import Callable, Mapping
from functools import reduce
from inspect import iscoroutinefunction, signature
from typing import Any, Protocol, TypeAlias

import msgspec

from postroad.core.errors import CodecUnavailable, DeclarationError, InvalidMessage, Postponement, describe
from postroad.core.limits import check_text
from postroad.core.serialization.codecs import Codec, Message, json_names
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.schemas import Schema, json_schema

CodecFactory: TypeAlias = Callable[[type[Any]], Codec[Any]]
"""A class or function that is called once with the message class, and returns the codec for it."""

_INTERFACE = "codec= takes an object with encode(message), decode(body) and a content_type"
_TRANSIENT = (Postponement, ConnectionError, TimeoutError)


class SchemaCodec(Codec[Message], Protocol[Message]):
    """A `Codec` that also describes its messages, so that contracts can detect a breaking change.

    Without this method, a contract describes the fields of the class, if it is a dataclass,
    `msgspec.Struct` or Pydantic model.
    """

    def json_schema(self) -> dict[str, Any]:
        """Describe the fields of a message, whatever the wire format is.

        Returns:
            A JSON Schema.
        """


class CustomCodec:
    """The codec or factory that a declaration gives as `codec=`, with its results checked.

    `sensitive` has the JSON name of each sensitive field.
    """

    def __init__(self, cls: type, given: Any, sensitive: Mapping[str, str]) -> None:
        self._cls = cls
        is_factory = isinstance(given, type) or (callable(given) and not hasattr(given, "decode"))
        self._codec = self._build(given) if is_factory else given
        for name in "encode", "decode":
            method = getattr(self._codec, name, None)
            if isinstance(self._codec, type) or not callable(method):
                raise self._error(f"{_INTERFACE}, and a {type(self._codec).__name__} has no {name} method")
            if iscoroutinefunction(method):
                raise self._error(f"the codec's {name} is async: define it with a plain `def`")
        try:
            self.content_type = check_text("content_type", self._codec.content_type)
        except (AttributeError, InvalidMessage) as error:
            raise self._error(f"{_INTERFACE}, but {error}") from None
        self.skips_tombstones = bool(getattr(self._codec, "skips_tombstones", False))
        # Operators see any other kind of body hidden whole.
        self._masked_by_name = sensitive if is_json(self.content_type) else {}

    def _build(self, factory: Any) -> Any:
        try:
            signature(factory).bind(self._cls)
        except (TypeError, ValueError):
            raise self._error(
                f"{_INTERFACE}, or a class or function that takes the message class and returns one. "
                "If the codec needs no message class, pass an instance of it"
            ) from None
        return factory(self._cls)

    def _error(self, text: str) -> DeclarationError:
        return DeclarationError(f"{self._cls.__name__}: {text}")

    def _unavailable(self, error: Exception) -> CodecUnavailable:
        delay = error.delay if isinstance(error, Postponement) else None
        return CodecUnavailable(f"the codec of {self._cls.__name__} is unavailable: {describe(error)}", delay)

    def encode(self, message: Any) -> bytes:
        try:
            body = self._codec.encode(message)
        except _TRANSIENT as error:
            raise self._unavailable(error) from None
        if not isinstance(body, bytes | bytearray | memoryview):
            raise self._error(f"the codec's encode returned a {type(body).__name__}: make it return bytes")
        for field, name in self._masked_by_name.items():
            if (
                reduce(lambda value, step: getattr(value, step, None), field.split("."), message)
                and f'"{name}"'.encode().lower() not in bytes(body).lower()
            ):
                raise self._error(
                    f"the codec does not write the sensitive field `{name}` under that name, so it could not "
                    "be masked: keep the name, or use a content_type other than JSON"
                )
        return bytes(body)

    def decode(self, body: bytes) -> Any:
        try:
            message = self._codec.decode(body)
        except _TRANSIENT as error:
            raise self._unavailable(error) from None
        if not isinstance(message, self._cls):
            # This is not a DeclarationError, because the codec may do it only for a malformed body.
            raise InvalidMessage(
                f"the codec's decode returned a {type(message).__name__}: "
                f"make it return a {self._cls.__name__}, or raise if the body is invalid"
            )
        return message

    def json_schema(self) -> Schema | None:
        if not hasattr(self._codec, "json_schema"):
            return json_schema(self._cls)
        try:
            # Sorting the keys keeps a contracts file the same from one run to the next.
            encoded = msgspec.json.encode(self._codec.json_schema(), order="deterministic")
            return msgspec.json.decode(encoded, type=Schema)
        except Exception as error:
            raise self._error(
                f"the codec's json_schema() must return a JSON Schema as a dict: {describe(error)}"
            ) from error


def field_names(cls: Any) -> dict[str, str]:
    """Like `json_names`, but for any class, since a custom codec can carry any."""
    try:
        return json_names(cls)
    except DeclarationError:
        protobuf = getattr(getattr(cls, "DESCRIPTOR", None), "fields_by_name", None)
        declared = [name for base in cls.__mro__ for name in getattr(base, "__annotations__", ())]
        return {name: name for name in protobuf or [*declared, *dir(cls)] if not name.startswith("_")}
