"""Whether a subscription fits as the filter of another one's detour, by what their code has declared."""

from functools import cached_property

from postroad.core.messages import topics
from postroad.core.serialization.schemas import field_names
from postroad.core.subscriptions.contract import Contract
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.subscriptions import StoredRoute, StoredSubscription

_PATTERNS = ("handler", "filter", "translator", "enricher")
_CONSUMERS = ("handler", "subscriber")


class FilterCheck:
    def __init__(self, reader: AdminReader) -> None:
        self._reader = reader

    @cached_property
    def _contracts(self) -> dict[str, Contract]:
        return self._reader.subscriptions.contracts()

    @cached_property
    def _routes(self) -> list[StoredRoute]:
        return self._reader.subscriptions.routes()

    def why_unfit(self, detoured: StoredSubscription, filter: StoredSubscription) -> str | None:
        """Why the filter does not fit, with the remedy. None if it does."""
        if not any(role in _CONSUMERS and _is_public(topic) for topic, role in detoured.declaration.routes):
            return f"{detoured.name} takes only copies or ticks, so it has no messages of its own to detour"
        if filter.undeclared:
            return f"the code that was deployed last no longer has {filter.name}"
        if filter.declaration.pattern not in _PATTERNS or not filter.declaration.can_filter:
            return (
                f"{filter.name} cannot be a filter: use a handler, filter, translator or enricher "
                "that takes one message at a time and keeps no state"
            )
        return self._shared_channel(detoured, filter) or self._wrong_type(detoured, filter)

    def _shared_channel(self, detoured: StoredSubscription, filter: StoredSubscription) -> str | None:
        sends = (
            filter.declaration.emits[:1]
            if filter.declaration.pattern == "filter"
            else filter.declaration.emits
        )
        if len(sends) != 1 or any(topics.matches(each, sends[0]) for each in detoured.topics + filter.topics):
            return f"{filter.name} must send to one channel of its own: give it a to=, and start it again"
        if any(route.topic == sends[0] and route.role in _CONSUMERS for route in self._routes):
            return f"another handler takes {sends[0]}: give {filter.name} a to= of its own"
        for own in filter.topics:
            if any(topics.matches(own, each) or topics.matches(each, own) for each in detoured.topics):
                return f"{filter.name} and {detoured.name} both take {own}: give the filter an on= of its own"
        return None

    def _wrong_type(self, detoured: StoredSubscription, filter: StoredSubscription) -> str | None:
        for each in detoured, filter:
            if each.bus not in self._contracts or each.name not in self._contracts[each.bus].subscriptions:
                return f"the store does not know which types {each.name} takes: start a worker that has it"
        theirs, ours = self._contracts[detoured.bus], self._contracts[filter.bus]
        wanted, offered = theirs.subscriptions[detoured.name], ours.subscriptions[filter.name]
        if wanted.takes_envelopes and not offered.takes_envelopes:
            return f"{detoured.name} takes any Envelope, so {filter.name} must take an Envelope too"
        arriving = [name for name in wanted.takes if name not in wanted.replies]
        if not offered.takes_envelopes and (missing := [n for n in arriving if n not in offered.takes]):
            return f"{filter.name} cannot take {missing[0]}, which {detoured.name} gets: choose one that can"
        # The message filter pattern forwards only what it gets, and leaves the body as it is.
        passed = [] if offered.pattern == "filter" else offered.sends.get(filter.declaration.emits[0], [])
        if not wanted.takes_envelopes and (extra := [name for name in passed if name not in wanted.takes]):
            return f"{filter.name} passes on {extra[0]}, which {detoured.name} cannot take: choose another"
        for name in sorted({*offered.takes, *passed} & {*wanted.takes}):
            expected, declared = theirs.messages[name], ours.messages[name]
            if expected.version != declared.version:
                return (
                    f"{filter.name} has version {declared.version} of {name}, and {detoured.name} has "
                    f"version {expected.version}: deploy both with the same one"
                )
            if name in passed and (lost := field_names(expected.schema) - field_names(declared.schema)):
                return (
                    f"{filter.name} would drop the field {min(lost)} of {name}: add it to the filter's class"
                )
        return None


def _is_public(topic: str) -> bool:
    return not topic.startswith(topics.PRIVATE)
