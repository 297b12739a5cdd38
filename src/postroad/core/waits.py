"""The six things that a waiting message can wait for, and how each is encoded in the store.

A wait is stored as one indexed string, so that a commit finds the messages to wake by equality. The encodings
cannot collide, because no channel or type name contains `#` or a space.
"""

import re
from typing import TypeAlias

import msgspec

VERSION_PREFIX = "#deploy:"
LONGEST_DEPLOY = 900.0  # seconds for which a `DeployWait` lasts
_LAST_CHARACTER = "\U0010ffff"


class MessageWait(msgspec.Struct, frozen=True):
    """A handler raised `Wait`. The wait ends when a message of this type and key has been handled."""

    type: str
    key: str

    def __str__(self) -> str:
        return f"{self.type} {self.key}"

    def encode(self) -> str:
        return str(self)


class PatternWait(msgspec.Struct, frozen=True):
    """A pattern parked the message, and only that pattern wakes it. `name` contains no spaces."""

    subscription: int
    name: str
    key: str

    def __str__(self) -> str:
        return f"{self.name} {self.key}"

    def encode(self) -> str:
        return f"#{self.subscription}:{self}"


class VersionWait(msgspec.Struct, frozen=True):
    """The message's version is newer than the code's. The wait ends when a worker declares that version."""

    type: str
    version: int

    def __str__(self) -> str:
        return f"{self.type} version {self.version}"

    def encode(self) -> str:
        return f"{VERSION_PREFIX}{self}"


class DeployWait(msgspec.Struct, frozen=True):
    """During a rolling deploy, the worker that claimed the message does not handle its channel yet."""

    channel: str

    def __str__(self) -> str:
        return f"a deploy that takes {self.channel}"

    def encode(self) -> str:
        return f"#code:{self}"


class BrokerWait(msgspec.Struct, frozen=True):
    """The relay could not publish the message. The wait ends when a publish on its channel succeeds."""

    relay: int
    channel: str

    def __str__(self) -> str:
        return f"the broker to take {self.channel}"

    def encode(self) -> str:
        return f"#{self.relay}:{self}"


class HandlerWait(msgspec.Struct, frozen=True):
    """A command's channel has no handler. The store itself begins and ends this wait."""

    channel: str

    def __str__(self) -> str:
        return "a handler"

    def encode(self) -> str:
        return self.channel


AnyWait: TypeAlias = MessageWait | PatternWait | VersionWait | DeployWait | BrokerWait | HandlerWait


def decode_wait(text: str) -> AnyWait:
    """The inverse of `encode`."""
    if found := re.fullmatch(rf"{VERSION_PREFIX}(\S+) version (\d+)", text):
        return VersionWait(found[1], int(found[2]))
    if found := re.fullmatch(r"#code:a deploy that takes (\S+)", text):
        return DeployWait(found[1])
    if found := re.fullmatch(r"#(\d+):the broker to take (\S+)", text):
        return BrokerWait(int(found[1]), found[2])
    if found := re.fullmatch(r"#(\d+):(\S+) (.*)", text, re.DOTALL):
        return PatternWait(int(found[1]), found[2], found[3])
    name, space, key = text.partition(" ")
    return MessageWait(name, key) if space else HandlerWait(name)


def end_of_group(wait: AnyWait) -> str:
    """Return the index position at which a scan for `HandlerWait`s resumes, skipping other kinds."""
    if isinstance(wait, HandlerWait):
        return wait.channel
    prefix = f"{wait.type} " if isinstance(wait, MessageWait) else "#"
    return max(wait.encode(), prefix + _LAST_CHARACTER)
