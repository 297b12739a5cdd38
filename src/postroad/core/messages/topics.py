"""Channel names and topic patterns. In a pattern, `*` matches one word and `#` matches zero or more."""

import re
from functools import lru_cache

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.limits import check_text

_CHANNEL = re.compile(r"[^\s.*#\x00-\x1f\x7f]+(\.[^\s.*#\x00-\x1f\x7f]+)*")

# The prefixes of internal channels.
PRIVATE = "postroad.private."  # a subscription's timers and replies
EMPTY_SPLITS = "postroad.splits."  # a splitter's notices to its aggregator
OUTSIDE_REPLIES = "postroad.replies."  # the replies to `bus.request`, which no topic pattern receives
# Prefixes of Postroad's own channels that other services send to. No pattern of a user's matches them.
REPLY_CHANNELS = (OUTSIDE_REPLIES, PRIVATE)
REPLY_QUEUES = "amqp-queue"  # the first word of a channel that stands for another system's reply queue

_MAX_HASHES = 2  # RabbitMQ refuses a binding with more `#` wildcards.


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
    """Return a regular expression over `dotted` channels that works in both Python and PostgreSQL.

    Internal channels, under `postroad.`, match only a pattern that contains that word.
    """
    wildcards = {"*": r"\.[^.]*", "#": r"(?:\.[^.]*)*"}
    words = topic.split(".") if topic else []
    start = "^" if "postroad" in words else r"^(?!\.postroad\.)"
    return start + "".join(wildcards.get(word) or r"\." + re.escape(word) for word in words) + "$"


def dotted(channel: str) -> str:
    """Put a dot before every word of a channel, so that `#` can match zero words."""
    return f".{channel}" if channel else ""


def like_prefilter(topic: str) -> str:
    """Return a LIKE pattern that accepts every matching channel, as a cheap filter before `regex`."""
    return re.sub(r"\.?#\.?|[*\\]", "%", topic)


def matches(topic: str, channel: str) -> bool:
    return _compiled(topic).match(dotted(channel)) is not None


@lru_cache(maxsize=4096)
def _compiled(topic: str) -> re.Pattern[str]:
    return re.compile(regex(topic))


def channel_word(name: str) -> str:
    """Escape a subscription's name as one word of a channel, in characters that every broker accepts."""
    return re.sub(r"[^A-Za-z0-9_]", lambda found: f"-{ord(found[0]):x}-", name)


def private_channel(bus: str, subscription: str) -> str:
    return f"{PRIVATE}{bus}.{channel_word(subscription)}"
