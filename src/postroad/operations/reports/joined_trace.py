"""Follows a message through the stores of several services.

A message that crosses a broker keeps its id, type and source. So its copy in the receiver's store is shown as
an effect of the original in the sender's.
"""

from collections.abc import Callable, Mapping

from postroad.operations.reports.history import TimelineEntry, Trace
from postroad.operations.reports.messages import Message

Place = tuple[str, int]  # a store's key, and a number in its log


class JoinedTrace:
    """`read` gives the traces that a store has for any of some ids. `buses` has each store's buses."""

    def __init__(
        self, read: Callable[[str, set[str]], list[Trace]], buses: Mapping[str, list[str]], limit: int
    ) -> None:
        self._read = read
        self._buses = buses
        self._limit = limit
        self._messages: dict[Place, Message] = {}
        self._timelines: dict[Place, list[TimelineEntry]] = {}
        self._is_cut = False

    def follow(self, id: str) -> Trace:
        wanted, asked = {id}, {store: set[str]() for store in self._buses}
        kept: set[Place] = set()
        while len(kept) <= 2 * self._limit and any(wanted - each for each in asked.values()):
            for store, ids in asked.items():
                for trace in self._read(store, wanted - ids):
                    self._add(store, trace)
                ids |= wanted
            kept = self._related(id)
            for store, number in kept:
                message = self._messages[store, number]
                wanted |= {message.id, *([message.causation_id] if message.causation_id else [])}
                asked[store].add(message.id)  # The trace that found it has its causes and effects there.
        places = sorted(kept, key=lambda place: (self._messages[place].accepted_at, place))
        index = {place: at for at, place in enumerate(places)}
        origins = self._origins()
        return Trace(
            id,
            [self._messages[place] for place in places],
            sorted(
                (entry for place in places for entry in self._timelines[place]), key=lambda entry: entry.at
            ),
            self._is_cut or len(kept) > 2 * self._limit,
            {index[copy]: index[sent] for copy, sent in origins.items() if copy in index and sent in index},
        )

    def _add(self, store: str, trace: Trace) -> None:
        self._is_cut |= trace.is_cut
        for message in trace.messages:
            message.store = store
            self._messages[store, message.number] = message
            self._timelines[store, message.number] = []
        for entry in trace.timeline:
            entry.store = store
            self._timelines[store, entry.message].append(entry)

    def _origins(self) -> dict[Place, Place]:
        """For each copy, the original: the one in its source's own store, or else the earliest."""
        alike: dict[tuple[str, str, str], list[Place]] = {}
        for place, each in self._messages.items():
            alike.setdefault((each.id, each.type, each.source), []).append(place)
        origins: dict[Place, Place] = {}
        for (_, _, source), places in alike.items():
            places.sort(
                key=lambda place: (source not in self._buses[place[0]], self._messages[place].accepted_at)
            )
            firsts = {place[0]: place for place in reversed(places)}  # A later one in a store is an edit.
            origins |= {place: places[0] for place in firsts.values() if place != places[0]}
        return origins

    def _related(self, id: str) -> set[Place]:
        """The messages with this id, their causes and their effects, but not their causes' other effects."""
        origins = self._origins()
        causes = {
            place: cause
            for place, each in self._messages.items()
            if (cause := origins.get(place, (each.store, each.cause or 0))) in self._messages
        }
        own = {place for place, each in self._messages.items() if each.id == id}
        before, after, step = set(own), set(own), own
        while step := {causes[place] for place in step if place in causes} - before:
            before |= step
        step = own
        while step := {place for place, cause in causes.items() if cause in step} - after:
            after |= step
        return before | after
