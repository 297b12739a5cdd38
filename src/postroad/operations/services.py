"""One view over the stores of several services."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from postroad.core.errors import StoreError
from postroad.operations.access import Access
from postroad.operations.api import Operations
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound
from postroad.operations.reports.flow import Channel, FlowMap, Node
from postroad.operations.reports.history import Trace
from postroad.operations.reports.joined_trace import JoinedTrace
from postroad.operations.reports.messages import Message, is_storable
from postroad.operations.reports.overview import Point
from postroad.operations.reports.status import Status
from postroad.stores.protocol import Store

Result = TypeVar("Result")


class Found(msgspec.Struct):
    """The result of a search over several stores.

    Attributes:
        messages: The matches, newest first.
        unavailable: The errors of the stores that did not answer.
    """

    messages: list[Message]
    unavailable: list[str]


class Services:
    """Reports over several stores. To act, use the `Operations` of the store that has the message.

    A store that does not answer is left out, and the result says so. If none answers, a method raises the
    first one's `StoreError`.

    Args:
        stores: Each is an `Operations`, a store or a store's URL. The default is `POSTROAD_STORE`.

    Attributes:
        stores: Each store's `Operations`, by a short key that is made from its address. A single store's key
            is empty.
    """

    def __init__(self, stores: Iterable[Operations | Store | str | None] = ()) -> None:
        opened = [
            each if isinstance(each, Operations) else Operations(each) for each in list(stores) or [None]
        ]
        by_key = {hashlib.sha256(str(each.store.address).encode()).hexdigest()[:8]: each for each in opened}
        self.stores: dict[str, Operations] = by_key if len(by_key) > 1 else {"": opened[0]}

    def each(self, read: Callable[[Operations], Result]) -> tuple[dict[str, Result], list[str]]:
        """Read something from every store.

        Args:
            read: What to call with each store's `Operations`.

        Returns:
            The results by the stores' keys, and the errors of the stores that did not answer.
        """
        results, errors = {}, list[StoreError]()
        for key, operations in self.stores.items():
            try:
                results[key] = read(operations)
            except StoreError as error:
                errors.append(error)
        if not results:
            raise errors[0]
        return results, [str(error) for error in errors]

    def names(self) -> dict[str, str]:
        """Name the stores for people.

        Returns:
            By its key, each store's buses. Its address stands in if those do not tell it from another.
        """
        named = {key: ", ".join(buses) for key, buses in self.buses().items()}
        unique = {key: name for key, name in named.items() if name and list(named.values()).count(name) == 1}
        return {key: unique.get(key, str(each.store.address)) for key, each in self.stores.items()}

    def buses(self) -> dict[str, list[str]]:
        """Find out which services use which store.

        Returns:
            The buses that have subscriptions in each store that answers, by its key.
        """
        return self.each(_buses)[0]

    def status(self, depth: int = 1, broker: str | None = None) -> Status:
        """As `Operations.status`. A store that does not answer is one of the `problems`.

        Args:
            depth: Multiplies the limits at which counting stops.
            broker: A broker's URL, to measure the backlog of each bus that has no worker.

        Returns:
            The subscriptions, workers and problems of all the stores.
        """
        statuses, unavailable = self.each(lambda operations: operations.status(depth, broker))
        return combined(statuses.values(), unavailable)

    def search(self, text: str, limit: int = 50) -> Found:
        """Find messages by id, key or correlation id, in the whole of each log.

        Args:
            text: The exact id, key or correlation id.
            limit: The most messages to return.

        Returns:
            The newest matches.
        """

        def search(operations: Operations) -> list[Message]:
            found = operations.search(text, None, limit)
            by_number = {message.number: message for message in found.messages}
            while found.older and len(by_number) < limit:
                found = operations.search(text, found.older, limit)
                by_number |= {message.number: message for message in found.messages}
            return list(by_number.values())

        found, unavailable = self.each(search)
        return Found(newest_first(found)[:limit], unavailable)

    def trace(self, id: str, limit: int = 500) -> Trace:
        """As `Operations.trace`, and on through brokers into the other stores.

        Args:
            id: The message's id.
            limit: The most causes, and the most effects, to follow.

        Returns:
            The messages, each with its `store`, and a timeline.

        Raises:
            NotFound: No store has a message with this id.
        """
        if len(self.stores) == 1:
            return self.stores[""].trace(id, limit)

        def read(key: str, ids: set[str]) -> list[Trace]:
            operations, traces = self.stores[key], list[Trace]()
            with Access(operations.store, "").reader() as reader:
                present = [each for each in ids if is_storable(each) and reader.messages.with_id(each, 1)]
            for each in present:
                with suppress(NotFound):  # It has just been pruned.
                    traces.append(operations.trace(each, limit))
            return traces

        buses, unavailable = self.each(_buses)
        trace = JoinedTrace(read, buses, limit).follow(id)
        if not trace.messages:
            where = f"the stores that answer ({'; '.join(unavailable)})" if unavailable else "these stores"
            raise NotFound(f"no message in {where} has the id {id!r}: it may be a key to search for")
        trace.unavailable = unavailable
        return trace

    def close(self) -> None:
        """Close the stores' idle connections."""
        for operations in self.stores.values():
            operations.close()


def _buses(operations: Operations) -> list[str]:
    with Access(operations.store, "").reader() as reader:
        return sorted({each.bus for each in Directory(reader)})


def combined(statuses: Iterable[Status], unavailable: list[str]) -> Status:
    total, workers = Status([], {}, list(unavailable), []), Counter[str]()
    for each in statuses:
        total.subscriptions += each.subscriptions
        total.problems += each.problems
        total.brokers += each.brokers
        workers.update(each.workers)
    total.workers = dict(workers)
    return total


def combined_flow(flows: Sequence[FlowMap]) -> FlowMap:
    """Channels of one name are one channel, since brokers join them."""
    channels: dict[str, Channel] = {}
    for channel in (channel for flow in flows for channel in flow.channels):
        if (known := channels.setdefault(channel.name, channel)) is not channel:
            known.kind = known.kind or channel.kind
            known.without_handler += channel.without_handler
    by_id: dict[str, Node] = {}
    for node in (node for flow in flows for node in flow.nodes):
        if (first := by_id.setdefault(node.id, node)) is not node:  # One service has a store for each region.
            _add(first, node, "handled_per_second", "failed_per_second")
            _add(
                first.status,
                node.status,
                "ready",
                "running",
                "scheduled",
                "waiting",
                "held",
                "dead",
                "retrying",
            )
            first.status.oldest_seconds = max(first.status.oldest_seconds, node.status.oldest_seconds)
            first.status.paused |= node.status.paused
    nodes = list(by_id.values())
    return msgspec.structs.replace(
        flows[0], channels=[channels[name] for name in sorted(channels)], nodes=nodes
    )


def combined_series(series: Sequence[list[Point]]) -> list[Point]:
    total = {point.at: point for point in series[0]}
    for point in (point for points in series[1:] for point in points if point.at in total):
        _add(total[point.at], point, "handled", "filtered", "failed", "dead", "seconds")
        total[point.at].lag_seconds = max(total[point.at].lag_seconds, point.lag_seconds)
    return list(total.values())


def _add(total: object, part: object, *names: str) -> None:
    for name in names:
        setattr(total, name, getattr(total, name) + getattr(part, name))


def newest_first(by_store: dict[str, list[Message]]) -> list[Message]:
    for store, messages in by_store.items():
        for message in messages:
            message.store = store
    messages = [message for each in by_store.values() for message in each]
    is_one_log = len(by_store) == 1
    return sorted(messages, key=lambda each: (is_one_log or each.accepted_at, each.number), reverse=True)
