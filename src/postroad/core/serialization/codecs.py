"""The `Codec` interface, and the built-in JSON codecs."""

import copy
import dataclasses
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, Protocol, TypeVar

import msgspec

from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.serialization.aliases import Renamer, read_paths
from postroad.core.serialization.comparison import difference
from postroad.core.serialization.content_types import JSON
from postroad.core.serialization.diagnostics import for_difference
from postroad.core.serialization.members import SETS, declared_fields, is_pydantic, members

Message = TypeVar("Message")


class Codec(Protocol[Message]):
    """Converts the messages of one class to bytes and back. Pass one to a declaration as `codec=`.

    Any object with these three members is a codec. It may be called from several threads at once.

    Attributes:
        content_type: The media type of the bodies, such as `application/x-protobuf`.
    """

    content_type: str

    def encode(self, message: Message, /) -> bytes:
        """Encode a message. Equal messages should give equal bytes, or a duplicate looks like a conflict.

        Args:
            message: An instance of the message class.

        Returns:
            The body.

        Raises:
            CodecUnavailable: A service that the codec needs is down. See `decode`.
            Exception: The format cannot carry the message. `send` reports this as `InvalidMessage`.
        """

    def decode(self, body: bytes, /) -> Message:
        """Decode a body, which may come from another system and may be empty or malformed.

        `send` calls this too, and refuses a message that does not come back unchanged.

        Args:
            body: The bytes of one message.

        Returns:
            An instance of the message class.

        Raises:
            CodecUnavailable: A service that the codec needs is down, so the message is tried again in order.
                `RetryAfter`, `Snooze`, `ConnectionError` and `TimeoutError` have the same effect.
            Exception: The body is invalid. Any other error makes the message an `invalid` dead letter.
        """


class MsgspecCodec:
    """JSON for dataclasses and Structs. It is built on first use, once forward references can resolve."""

    content_type = JSON

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    @cached_property
    def _decoder(self) -> msgspec.json.Decoder[Any]:
        try:
            return msgspec.json.Decoder(self._cls, dec_hook=_decode_model)
        except (TypeError, NameError) as error:
            raise DeclarationError(
                f"{self._cls.__name__} has a field that JSON cannot carry: {error}"
            ) from None

    @cached_property
    def encode(self) -> Callable[[Any], bytes]:
        # A set's order differs between processes, which would make a duplicate look like a conflict.
        has_sets = "SetType" in repr(msgspec.inspect.type_info(self._decoder.type))
        return _encode_in_order if has_sets else _encode

    @cached_property
    def decode(self) -> Callable[[bytes], Any]:
        return self._decoder.decode


class PydanticCodec:
    """JSON for Pydantic models."""

    content_type = JSON

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    @cached_property
    def _renamer(self) -> Renamer:
        if self._cls.model_rebuild(raise_errors=False) is False:
            raise DeclarationError(
                f"{self._cls.__name__} names a class that is not defined: "
                "import or define it at the top level of the module"
            )
        return Renamer(self._cls.__pydantic_core_schema__)

    def encode(self, message: Any) -> bytes:
        body: bytes = message.model_dump_json(by_alias=True, round_trip=True, warnings=False).encode()
        if b'"**********"' in body and (found := difference(message, self.decode(body))):
            raise InvalidMessage(for_difference(found, is_built_in=True))
        return body

    def decode(self, body: bytes) -> Any:
        from pydantic import ValidationError

        try:
            return self._cls.model_validate_json(
                self._renamer.apply(body) if self._renamer.is_needed else body
            )
        except ValidationError as error:
            raise InvalidMessage(first_problem(error)) from None


def first_problem(error: Any) -> str:
    """Describe a Pydantic `ValidationError` as msgspec would, which leaves out the values."""
    first = error.errors()[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
    return f"{first['msg']} - at `${path}`"


_model_codec = lru_cache(maxsize=1024)(PydanticCodec)


def _encode_other(value: Any) -> msgspec.Raw | str:
    """The msgspec encoding hook for Pydantic models, and for subclasses of `str`, such as rendered HTML."""
    cls: Any = type(value)
    if issubclass(cls, str):
        return limits.plain_text(value)
    if not is_pydantic(cls):
        raise TypeError(f"Encoding objects of type {cls.__name__} is unsupported")
    return msgspec.Raw(_model_codec(cls).encode(value))


def _decode_model(cls: type, value: object) -> object:
    if not is_pydantic(cls):
        return value  # msgspec raises unless the value is already an instance of the class.
    try:
        return _model_codec(cls).decode(msgspec.json.encode(value))
    except InvalidMessage as error:
        # msgspec appends the model's own path to a ValueError.
        raise ValueError(str(error).replace(" - at `$", f" in `{cls.__name__}")) from None


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode
_encode_sorted = msgspec.json.Encoder(enc_hook=_encode_other, order="deterministic").encode


def _encode_in_order(message: object) -> bytes:
    try:
        return _encode_sorted(message)
    except TypeError:  # msgspec can sort only str keys, and only items that support `<`.
        return _encode(_with_sets_sorted(message))


def _with_sets_sorted(value: Any) -> Any:
    """Return a copy in which each set is a list, sorted by its items' JSON."""
    cls: type = type(value)
    if isinstance(value, SETS):
        return sorted(map(_with_sets_sorted, value), key=_encode)
    if isinstance(value, list | tuple):
        return [_with_sets_sorted(each) for each in value]
    if isinstance(value, dict):
        return {key: _with_sets_sorted(each) for key, each in value.items()}
    if declared_fields(cls) is None or is_pydantic(cls):
        return value
    copied = copy.copy(value)
    assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
    for name, each in members(value):
        assign(copied, str(name), _with_sets_sorted(each))
    return copied


def json_codec(cls: type) -> Codec[Any]:
    """Get the built-in JSON codec of a class, for example to wrap it in compression.

    Args:
        cls: A dataclass, `msgspec.Struct` or Pydantic model.

    Returns:
        The codec that the class has when it is declared without `codec=`.
    """
    return _model_codec(cls) if is_pydantic(cls) else MsgspecCodec(cls)


def validation_aliases(cls: Any, name: str) -> list[str]:
    """Return the other names under which incoming JSON may have a field, at any depth."""
    paths = read_paths(cls.model_fields[name].validation_alias) if is_pydantic(cls) else []
    return [[step for step in path if isinstance(step, str)][-1] for path in paths]


def json_names(cls: Any) -> dict[str, str]:
    """Map each field of a class to its name in JSON."""
    if isinstance(cls, type) and issubclass(cls, msgspec.Struct):
        return dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
    if is_pydantic(cls):
        return {name: field.serialization_alias or name for name, field in cls.model_fields.items()}
    if "__dataclass_fields__" in getattr(cls, "__dict__", ()):
        return {field.name: field.name for field in dataclasses.fields(cls)}
    raise DeclarationError(
        f"{getattr(cls, '__name__', cls)} is no dataclass, msgspec.Struct or Pydantic model: "
        "put @dataclass directly above the class, below Postroad's decorator"
    )
