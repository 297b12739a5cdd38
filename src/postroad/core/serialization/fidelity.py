"""Encodes a value only if decoding gives it back, with the same values in the same classes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.envelope import is_json
from postroad.core.serialization import refusals
from postroad.core.serialization.codecs import Codec, MsgspecCodec, PydanticCodec
from postroad.core.serialization.comparison import difference
from postroad.core.serialization.plain import plain_check

# A longer body is always decoded, as it may hold an integer with more digits than Python reads.
_MAX_UNCHECKED = 4000


class RoundTrip:
    """`is_limited` says whether the limit on a body's size applies."""

    def __init__(self, cls: type, codec: Codec, is_limited: bool = True) -> None:
        self._cls = cls
        self._codec = codec
        self._is_limited = is_limited
        self._is_built_in = isinstance(codec, MsgspecCodec | PydanticCodec)
        self._is_json = is_json(codec.content_type)

    @cached_property
    def _plain_check(self) -> Callable[[Any], bool] | None:
        return plain_check(self._cls) if isinstance(self._codec, MsgspecCodec) else None

    def encode(self, message: object) -> tuple[bytes, Any]:
        """The body, and the message as its reader will have it. Raises `InvalidMessage` if they differ."""
        try:
            body = self._codec.encode(message)
            check = self._plain_check
            is_plain = check and check(message)
        except Exception as error:
            raise self._refusal(message, error, refusals.for_encoding) from None
        if is_plain and len(body) < _MAX_UNCHECKED:
            return body, message
        if self._is_limited and len(body) > limits.MAX_NESTING:  # no shorter body can pass a limit
            limits.check_size(body)
            if self._is_json:
                limits.check_nesting(body)
        try:
            arrived = self._codec.decode(body)
            found = None if is_plain else difference(message, arrived)
        except Exception as error:
            raise self._refusal(message, error, refusals.for_decoding) from None
        if found:
            raise self._invalid(refusals.for_difference(found, self._is_built_in))
        return body, arrived

    def _refusal(self, message: object, error: Exception, why: Callable[[Any, Exception], str]) -> Exception:
        if isinstance(error, DeclarationError):
            return error
        if isinstance(error, RecursionError):
            return limits.too_deep()
        return self._invalid((why if self._is_built_in else refusals.for_codec)(message, error))

    def _invalid(self, why: str) -> InvalidMessage:
        return InvalidMessage(f"not a valid {self._cls.__name__}: {why}")
