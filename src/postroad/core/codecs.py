"""How each kind of message class becomes JSON and comes back."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import msgspec

from postroad.core.errors import DeclarationError, InvalidMessage


class Codec(Protocol):
    """Turns messages of one class into bytes and back. Either way it may raise on a misfit."""

    content_type: str

    def encode(self, message: Any, /) -> bytes: ...

    def decode(self, body: bytes, /) -> Any: ...


class MsgspecCodec:
    """For dataclasses and Structs. It is built on first use, when forward references resolve."""

    content_type = "application/json"

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        try:
            return msgspec.json.Decoder(self._cls)
        except (TypeError, NameError) as error:
            raise DeclarationError(
                f"{self._cls.__name__} has a field that JSON cannot carry: {error}"
            ) from None

    @cached_property
    def encode(self) -> Callable[[Any], bytes]:
        # A set's order differs between processes, which would make a repeat look like a conflict.
        has_sets = "SetType" in repr(msgspec.inspect.type_info(self._decoder.type))
        return msgspec.json.Encoder(order="deterministic" if has_sets else None).encode

    @cached_property
    def decode(self) -> Callable[[bytes], Any]:
        return self._decoder.decode


class PydanticCodec:
    content_type = "application/json"

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def encode(self, message: Any) -> bytes:
        body: bytes = message.model_dump_json(by_alias=True, round_trip=True, warnings=False).encode()
        if b'"**********"' in body and self.decode(body) != message:
            raise InvalidMessage("a secret field would arrive as asterisks: make it a plain str")
        return body

    def decode(self, body: bytes) -> Any:
        from pydantic import ValidationError

        try:
            return self._cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
            raise InvalidMessage(f"{first['msg']} - at `${path}`") from None


def json_codec(cls: type) -> Codec:
    return PydanticCodec(cls) if hasattr(cls, "model_validate_json") else MsgspecCodec(cls)


def json_names(cls: Any) -> dict[str, str]:
    """The class's fields, each with the name it has in JSON."""
    if isinstance(cls, type) and issubclass(cls, msgspec.Struct):
        return dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
    if hasattr(cls, "model_validate_json"):
        return {name: field.serialization_alias or name for name, field in cls.model_fields.items()}
    if "__dataclass_fields__" in getattr(cls, "__dict__", ()):
        return {field.name: field.name for field in dataclasses.fields(cls)}
    raise DeclarationError(
        f"{getattr(cls, '__name__', cls)} is no dataclass, msgspec.Struct or Pydantic model: "
        "put @dataclass directly above the class, below Postroad's decorator"
    )


def field_names(cls: Any) -> dict[str, str]:
    """As `json_names`, for a class of any kind that has a codec of its own."""
    try:
        return json_names(cls)
    except DeclarationError:
        protobuf = getattr(getattr(cls, "DESCRIPTOR", None), "fields_by_name", None)
        declared = [name for base in cls.__mro__ for name in getattr(base, "__annotations__", ())]
        return {name: name for name in protobuf or [*declared, *dir(cls)] if not name.startswith("_")}


def checked_codec(cls: type, codec: Any) -> Codec:
    has_methods = all(callable(getattr(codec, name, None)) for name in ("encode", "decode"))
    if (
        isinstance(codec, type)
        or not has_methods
        or not isinstance(getattr(codec, "content_type", None), str)
    ):
        raise DeclarationError(
            f"{cls.__name__}: codec= takes an object with encode(message), decode(body) and a content_type"
        )
    checked: Codec = codec
    return checked
