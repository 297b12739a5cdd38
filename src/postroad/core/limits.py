"""Limits on a message. Sizes are in UTF-8 bytes, because that is what brokers and indexes count."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, cast

import msgspec

from postroad.core.errors import InvalidMessage

MAX_BODY = 16 * 1024 * 1024
MAX_NESTING = 100
MAX_NAME = 255  # ids, keys, channels, types and header names
MAX_SOURCE = 1024
MAX_HEADERS = 64 * 1024
MAX_PROGRESS = 64 * 1024
MAX_ERROR_TEXT = 8000  # characters kept of an error and of its traceback

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_CHANGE = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


def check_text(what: str, text: str, limit: int = MAX_NAME) -> str:
    """Return `text` if every store and broker can carry it as a name."""
    if type(text) is str and 0 < 4 * len(text) <= limit and text.isprintable():
        return text
    if not issubclass(type(text), str):  # `isinstance` is also true for a lazy proxy.
        raise InvalidMessage(f"the {what} must be a str, not {type(text).__name__}")
    if not text:
        raise InvalidMessage(f"the {what} is empty: give it a value")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidMessage(f"the {what} holds a lone surrogate: use valid Unicode") from None
    if size > limit:
        raise InvalidMessage(f"the {what} is {size:,} bytes and the limit is {limit:,}: use a shorter one")
    if "\0" in text:
        raise InvalidMessage(f"the {what} holds a NUL character: remove it")
    return plain_text(text)


def plain_text(text: str) -> str:
    """The characters of a subclass of `str`, which msgspec refuses. `str()` would call its own `__str__`."""
    return str.__str__(text)


def check_size(body: bytes) -> None:
    if len(body) > MAX_BODY:
        raise InvalidMessage(
            f"the body is {len(body):,} bytes and the limit is 16 MiB: "
            "keep the content elsewhere and send a reference to it"
        )


def check_nesting(json: bytes) -> None:
    """Refuse deeply nested JSON before it reaches a recursive parser."""
    if len(json) <= MAX_NESTING or json.count(b"[") + json.count(b"{") <= MAX_NESTING:
        return
    brackets = _JSON_STRING.sub(b"", json).translate(None, _NOT_BRACKETS)
    if any(depth > MAX_NESTING for depth in accumulate(map(_DEPTH_CHANGE.__getitem__, brackets))):
        raise too_deep()


def too_deep() -> InvalidMessage:
    return InvalidMessage(f"the body nests deeper than {MAX_NESTING} levels: flatten it")


def encode_headers(headers: Mapping[str, object]) -> str:
    """Validate headers, and return the JSON that the store saves."""
    for name, value in headers.items():
        check_text("header name", name)
        if not isinstance(value, str | int):
            raise InvalidMessage(f"header {name!r} is a {type(value).__name__}: use a str, int or bool")
    try:
        encoded = msgspec.json.encode(dict(headers), enc_hook=_plain_header)
    except UnicodeEncodeError:
        raise InvalidMessage("a header holds a lone surrogate: use valid Unicode") from None
    if len(encoded) > MAX_HEADERS:
        raise InvalidMessage(
            f"the headers are {len(encoded):,} bytes and the limit is 64 KiB: move the data into the body"
        )
    return encoded.decode()


def _plain_header(value: object) -> str:
    if not issubclass(type(value), str):
        raise InvalidMessage(f"a header is a {type(value).__name__}: use a str, int or bool")
    return plain_text(cast(str, value))


def decode_headers(encoded: str | None) -> dict[str, Any]:
    return msgspec.json.decode(encoded) if encoded else {}


def storable(text: str) -> str:
    """Make error text safe for any store: valid Unicode, no NUL, and truncated in the middle if long."""
    if len(text) > MAX_ERROR_TEXT:
        half = MAX_ERROR_TEXT // 2
        text = f"{text[:half]} [{len(text) - 2 * half:,} characters cut] {text[-half:]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
