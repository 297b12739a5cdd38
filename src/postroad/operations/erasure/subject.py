"""Whose data an erasure removes."""

from typing import Protocol

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.operations.errors import Refused


class Identified(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def channel(self) -> str: ...
    @property
    def key(self) -> str | None: ...
    @property
    def tenant(self) -> str | None: ...


class Subject(msgspec.Struct, frozen=True, kw_only=True):
    """The messages that meet every given condition. It needs a `key`, a `tenant` or an `id`.

    Attributes:
        key: The exact key, as `postroad search` shows it.
        tenant: The exact tenant.
        id: The exact message id.
        channels: Only messages on these channels, where the key or id means something else on others.
        spare: Subscriptions whose state, and whose messages, are not erased merely because they were made
            from the subject's. Give each one's name, or `bus/name`.
    """

    key: str | None = None
    tenant: str | None = None
    id: str | None = None
    channels: tuple[str, ...] = ()
    spare: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in _conditions(self))


def _conditions(subject: Subject) -> list[tuple[str, str]]:
    single = [("key", subject.key), ("tenant", subject.tenant), ("id", subject.id)]
    return [
        *((name, value) for name, value in single if value is not None),
        *(("channel", each) for each in subject.channels),
        *(("spare", each) for each in subject.spare),
    ]


def check(subject: Subject) -> None:
    if subject.key is None and subject.tenant is None and subject.id is None:
        raise Refused("say whose data to erase: give a key, a tenant or a message's id")
    if isinstance(subject.channels, str) or isinstance(subject.spare, str):
        raise Refused("channels= and spare= take a tuple of names, even for one name")
    try:
        for name, value in _conditions(subject):
            limits.check_text("subscription" if name == "spare" else name, value)
    except InvalidMessage as error:
        raise Refused(str(error)) from None


def matches(subject: Subject, message: Identified) -> bool:
    return (
        subject.key in (None, message.key)
        and subject.tenant in (None, message.tenant)
        and subject.id in (None, message.id)
        and (not subject.channels or message.channel in subject.channels)
    )


def owns_key(subject: Subject, key: str) -> bool:
    """Whether a pattern's state is the subject's by its key alone. State has no tenant, id or channel."""
    return subject.key == key and subject.tenant is None and subject.id is None and not subject.channels
