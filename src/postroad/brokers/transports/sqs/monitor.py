"""Measures the depth of a service's queues."""

from collections.abc import Sequence
from contextlib import suppress

from postroad.brokers import Backlog
from postroad.brokers.transports.sqs.client import Missing
from postroad.brokers.transports.sqs.names import name_in
from postroad.brokers.transports.sqs.topology import Inbox, Topology


class SqsMonitor:
    def __init__(self, topology: Topology, inboxes: Sequence[Inbox]) -> None:
        self._topology = topology
        self._inboxes = inboxes

    def backlogs(self) -> list[Backlog]:
        found = []
        for inbox in self._inboxes:
            with suppress(Missing):  # Intake creates the queue, or reports that it is missing.
                found.append(Backlog(name_in(inbox.name), self._topology.depth(inbox)))
        return found

    def close(self) -> None:
        self._topology.close()
