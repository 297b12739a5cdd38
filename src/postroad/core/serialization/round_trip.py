"""The round-trip check: a message is sent only if decoding its body gives the same values and classes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from postroad.core import limits
from postroad.core.errors import CodecUnavailable, DeclarationError, InvalidMessage
from postroad.core.serialization import diagnostics
from postroad.core.serialization.codecs import Codec, MsgspecCodec, PydanticCodec
from postroad.core.serialization.comparison import difference
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.fast_path import plain_check

# A longer body is always decoded, since it may contain an integer with more digits than Python can parse.
_MAX_UNCHECKED = 4000


class RoundTrip:
    """Encodes the instances of one class. `is_limited` says whether the limits on a body apply."""

    def __init__(self, cls: type, codec: Codec[Any], is_limited: bool = True) -> None:
        self._cls = cls
        self._codec = codec
        self._is_limited = is_limited
        self._is_built_in = isinstance(codec, MsgspecCodec | PydanticCodec)
        self._is_json = is_json(codec.content_type)

    @cached_property
    def _plain_check(self) -> Callable[[Any], bool] | None:
        return plain_check(self._cls) if isinstance(self._codec, MsgspecCodec) else None

    def encode(self, message: object) -> tuple[bytes, Any]:
        """Return the body and the message as it will arrive. Raise `InvalidMessage` if it would change."""
        try:
            body = self._codec.encode(message)
            check = self._plain_check
            is_plain = check and check(message)
        except Exception as error:
            raise self._explain(message, error, diagnostics.for_encoding) from None
        if is_plain and len(body) < _MAX_UNCHECKED:
            return body, message
        if self._is_limited and len(body) > limits.MAX_NESTING:  # A shorter body cannot exceed a limit.
            limits.check_size(body)
            if self._is_json:
                limits.check_nesting(body)
        try:
            arrived = self._codec.decode(body)
            found = None if is_plain else difference(message, arrived)
        except Exception as error:
            raise self._explain(message, error, diagnostics.for_decoding) from None
        if found:
            raise self._invalid(diagnostics.for_difference(found, self._is_built_in))
        return body, arrived

    def _explain(self, message: object, error: Exception, why: Callable[[Any, Exception], str]) -> Exception:
        if isinstance(error, DeclarationError | CodecUnavailable):
            return error
        if isinstance(error, RecursionError):
            return limits.too_deep()
        return self._invalid((why if self._is_built_in else diagnostics.for_codec)(message, error))

    def _invalid(self, why: str) -> InvalidMessage:
        return InvalidMessage(f"not a valid {self._cls.__name__}: {why}")
