"""Decides whether a run's errors may quote a sensitive value."""

from collections.abc import Collection, Iterable, Mapping
from typing import Protocol

from postroad.core.messages.types import all_sensitive_names, type_named


class Addressed(Protocol):
    """A message that a run was given, or has sent."""

    @property
    def type(self) -> str: ...

    @property
    def channel(self) -> str: ...


class Sensitivity:
    """Each subscription has one. Until its bus has registered, it knows only this process's types."""

    def __init__(self) -> None:
        self.recorded: Mapping[str, Collection[str]] = {}  # the store's fields, by type and by channel
        self.covers_every_run = False

    def is_sensitive(self, type_or_channel: str) -> bool:
        declared = type_named(type_or_channel)
        return type_or_channel in self.recorded or bool(declared and declared.sensitive)

    def covers(self, messages: Iterable[Addressed]) -> bool:
        return self.covers_every_run or any(
            self.is_sensitive(each.type) or self.is_sensitive(each.channel) for each in messages
        )

    @property
    def names(self) -> set[str]:
        return set(all_sensitive_names()).union(*self.recorded.values())
