"""Translates between the names of subscriptions and their ids."""

from collections.abc import Iterator

from postroad.operations.errors import NotFound, Refused
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.subscriptions import NO_HANDLER_ID, StoredSubscription

NO_HANDLER = "(no handler)"
"""The subscription name under which results list the commands whose channel has no handler."""


class Directory:
    def __init__(self, reader: AdminReader) -> None:
        self.by_id = {each.id: each for each in reader.subscriptions.all()}

    def __iter__(self) -> Iterator[StoredSubscription]:
        return iter(self.by_id.values())

    def name(self, id: int) -> str:
        if id in self.by_id:
            return self.by_id[id].name
        return NO_HANDLER if id == NO_HANDLER_ID else "(ended)"

    def bus(self, id: int) -> str:
        return self.by_id[id].bus if id in self.by_id else ""

    def rekeys(self, id: int) -> bool:
        """Whether the subscription is a pattern that works out its own keys."""
        return id in self.by_id and self.by_id[id].declaration.rekeys

    def find(self, name: str) -> StoredSubscription:
        """Look a subscription up by its name, or by `bus/name`."""
        found = [each for each in self if name in (each.name, each.full_name)]
        if len(found) > 1:
            raise Refused(f"several buses have {name!r}: say {' or '.join(each.full_name for each in found)}")
        if not found:
            known = ", ".join(each.name for each in self) or "none yet"
            raise NotFound(f"there is no subscription {name!r}: the store has {known}")
        return found[0]

    def ids(self, name: str | None) -> list[int]:
        """The id of the named subscription, or all ids if there is no name."""
        if name is None:
            return [NO_HANDLER_ID, *self.by_id]
        return [NO_HANDLER_ID if name == NO_HANDLER else self.find(name).id]
