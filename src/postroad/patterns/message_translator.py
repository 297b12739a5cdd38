"""Message translator: replaces each message with exactly one other."""

from collections.abc import Mapping
from typing import Any

from postroad.core.messages.envelope import Headers
from postroad.core.messages.outgoing import BLOBS, HANDED_OVER, REPLIER, SendOptions, keep_priority
from postroad.core.messages.replies import ANSWERS
from postroad.core.messages.types import type_named
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.pattern import Pattern

# These headers describe the original's body or route, or mark it as a reply, so they are not copied.
_DROPPED_HEADERS = ("dataschema", "dataversion", BLOBS, HANDED_OVER, REPLIER, ANSWERS)


class MessageTranslator(Pattern):
    pattern = "translator"

    async def step(self, work: UnitOfWork) -> None:
        replace(work, await work.call(self.function, work.message))


def replace(work: UnitOfWork, message: Any, headers: Headers | None = None) -> None:
    """Send a message with the current one's expiry and headers, and its key and priority by default."""
    name, to, old = work.scope.options.name, work.scope.options.to, work.delivery
    if message is None or isinstance(message, list | tuple | Mapping):
        raise Reject(f"{name} must return one message, not {type(message).__name__}")
    if headers is None:
        headers = {header: value for header, value in old.headers.items() if header not in _DROPPED_HEADERS}
    new = work.send(message, SendOptions(to=to, headers=headers))
    if (new.channel, new.type) == (old.channel, old.type):
        raise Reject(f"{name} would get its own result back: give it to='another.channel'")
    declared = type_named(new.type)
    if new.key is None and not (declared and declared.key_fields):
        new.key = old.message_key
    new.expires_at = old.expires_at
    keep_priority(new, old)
