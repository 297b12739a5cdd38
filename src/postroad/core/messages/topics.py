"""Channel names, and patterns over them: `*` is one word and `#` is zero or more."""

import re
from functools import lru_cache

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.limits import check_text

_CHANNEL = re.compile(r"[^\s.*#\x00-\x1f\x7f]+(\.[^\s.*#\x00-\x1f\x7f]+)*")
PRIVATE = "postroad.private."  # before a subscription's own channel, for its timers and replies
EMPTY_SPLITS = "postroad.splits."  # before a splitter's name, for word of a split with no parts
OUTSIDE_REPLIES = "postroad.replies."  # before a bus's name; no pattern of channels takes these

_MAX_HASHES = 2  # RabbitMQ refuses a binding with more


@lru_cache(maxsize=4096)
def check_channel(name: str) -> str:
    if not _CHANNEL.fullmatch(check_text("channel name", name)):
        raise InvalidMessage(
            f"{name!r} is no channel name: join words with dots, without spaces, `*` or `#`, "
            "as in 'orders.placed'"
        )
    return name


def is_pattern(topic: str) -> bool:
    return "*" in topic or "#" in topic


def check_topic(topic: str) -> str:
    """Return a declared channel name or pattern, if it is well formed."""
    words = topic.split(".") if isinstance(topic, str) else [""]
    try:
        check_channel(".".join("x" if word in ("*", "#") else word for word in words))
    except InvalidMessage:
        raise DeclarationError(
            f"{topic!r} is no channel name or pattern: join words with dots, in at most 255 bytes and "
            "without spaces; `*` (one word) and `#` (zero or more) stand alone, as in 'task.*'"
        ) from None
    if words.count("#") > _MAX_HASHES:
        raise DeclarationError(f"the pattern {topic!r} has more than two `#`: use fewer")
    return topic


def regex(topic: str) -> str:
    """A regular expression, alike in Python and PostgreSQL, for `dotted` channels that match.

    Postroad's own channels, under `postroad.`, match only a pattern that names that word.
    """
    wildcards = {"*": r"\.[^.]*", "#": r"(?:\.[^.]*)*"}
    words = topic.split(".") if topic else []
    start = "^" if "postroad" in words else r"^(?!\.postroad\.)"
    return start + "".join(wildcards.get(word) or r"\." + re.escape(word) for word in words) + "$"


def dotted(channel: str) -> str:
    """The channel with a dot before every word, so that `#` can match no word at all."""
    return f".{channel}" if channel else ""


def rough_like(topic: str) -> str:
    """A LIKE pattern that every matching channel fits: a cheap test to make before `regex`."""
    return re.sub(r"\.?#\.?|[*\\]", "%", topic)


def matches(topic: str, channel: str) -> bool:
    return _compiled(topic).match(dotted(channel)) is not None


@lru_cache(maxsize=4096)
def _compiled(topic: str) -> re.Pattern[str]:
    return re.compile(regex(topic))
