"""Reads a service's queues. A FIFO queue gives a key to one consumer at a time, so all workers are active."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from postroad.brokers import Received
from postroad.brokers.transports.sqs.client import MAX_ENTRIES, POLL_SECONDS
from postroad.brokers.transports.sqs.leases import Lease, Leases
from postroad.brokers.transports.sqs.messages import decode
from postroad.brokers.transports.sqs.names import FIFO, name_in
from postroad.brokers.transports.sqs.topology import Inbox, Topology

_MAX_POLLED = 100  # messages from one queue for one batch, which bounds the memory and the leases to extend
_SUBSCRIPTION_CHECK_SECONDS = 60


class _Delivery(NamedTuple):
    inbox: Inbox
    lease: Lease
    message: dict[str, Any]


class SqsConsumer:
    """Each queue is polled in a thread, since SQS waits only for whole seconds and for one queue."""

    def __init__(self, topology: Topology, inboxes: Sequence[Inbox], subscriptions: Sequence[str]) -> None:
        self._client = topology.client
        self._topology = topology
        self._urls = {inbox: topology.queue_url(inbox.name) for inbox in inboxes}
        self._subscriptions = subscriptions
        self._checked_at = time.monotonic()
        self._polls: dict[Inbox, Future[list[_Delivery]]] = {}
        self._seen_empty: set[Inbox] = set()
        self._buffer: deque[_Delivery] = deque()
        self._unacknowledged: list[Lease] = []
        self._pool = ThreadPoolExecutor(len(inboxes), "postroad-sqs-poll")
        self._leases = Leases(self._client)

    def receive(self, limit: int, timeout: float) -> list[Received]:
        self._check_subscriptions()
        deadline = time.monotonic() + timeout
        self._collect()
        while not self._buffer:
            for inbox in self._urls.keys() - self._polls.keys():
                self._polls[inbox] = self._pool.submit(self._poll, inbox, min(limit, _MAX_POLLED))
            wait(self._polls.values(), max(deadline - time.monotonic(), 0), FIRST_COMPLETED)
            self._collect()
            if time.monotonic() >= deadline:
                break
        batch = [self._buffer.popleft() for _ in range(min(limit, len(self._buffer)))]
        self._unacknowledged += (each.lease for each in batch)
        return [
            received
            for (name, channel, _), _, message in batch
            if (received := decode(message, name_in(name), channel, name.endswith(FIFO)))
        ]

    def acknowledge(self) -> None:
        self._leases.delete(self._unacknowledged)
        self._unacknowledged = []

    def is_drained(self) -> bool:
        """The counts of SQS may lag, and a poll misses the messages of a killed worker, so it asks both."""
        self._collect()
        if self._buffer or len(self._seen_empty) < len(self._urls):
            return False
        return sum(map(self._topology.depth, self._urls)) <= len(self._unacknowledged)

    def close(self) -> None:
        self._pool.shutdown()  # A poll that is still open may take messages, which must be released too.
        self._leases.close()
        self._client.close()

    def _poll(self, inbox: Inbox, limit: int) -> list[_Delivery]:
        url, deliveries = self._urls[inbox], list[_Delivery]()
        while len(deliveries) < limit:
            messages = self._client.sqs(
                "receive_message",
                QueueUrl=url,
                MaxNumberOfMessages=min(MAX_ENTRIES, limit - len(deliveries)),
                WaitTimeSeconds=0 if deliveries else POLL_SECONDS,
                VisibilityTimeout=self._client.settings.visibility,
                MessageSystemAttributeNames=["All"],
                MessageAttributeNames=["All"],
            ).get("Messages", [])
            polled = [_Delivery(inbox, Lease(url, each["ReceiptHandle"]), each) for each in messages]
            self._leases.add(each.lease for each in polled)
            deliveries += polled
            if len(polled) < MAX_ENTRIES:
                break
        return deliveries

    def _collect(self) -> None:
        for inbox in [inbox for inbox, poll in self._polls.items() if poll.done()]:
            if deliveries := self._polls.pop(inbox).result():
                self._buffer += deliveries
                self._seen_empty.discard(inbox)
            else:
                self._seen_empty.add(inbox)

    def _check_subscriptions(self) -> None:
        """A deleted subscription only makes the queue silent. The error leads to a new `declare`."""
        if time.monotonic() >= self._checked_at + _SUBSCRIPTION_CHECK_SECONDS:
            self._checked_at = time.monotonic()
            for subscription in self._subscriptions:
                self._client.sns("get_subscription_attributes", SubscriptionArn=subscription)
