"""Keeps received messages hidden from other consumers until they are deleted or released."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from postroad.brokers import BrokerError, BrokerUnavailable
from postroad.brokers.transports.sqs.client import Client, batches

_EXTENSIONS_PER_TIMEOUT = 3  # One may then fail without the message becoming visible.


class Lease(NamedTuple):
    queue_url: str
    receipt: str


class Leases:
    """A thread extends the visibility timeouts, because intake may hold a batch for any time.

    A lease that lapses all the same, as in an outage, costs only duplicates: SQS then delivers the key again
    from its first message that is not deleted.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._held: dict[Lease, None] = {}  # in the order of their arrival
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._extend, name="postroad-sqs-leases", daemon=True)
        self._thread.start()

    def add(self, leases: Iterable[Lease]) -> None:
        with self._lock:
            self._held.update(dict.fromkeys(leases))

    def delete(self, leases: Sequence[Lease]) -> None:
        for failure in self._each_failure("delete_message_batch", leases):
            if not failure["SenderFault"]:  # The sender's fault is a lapsed lease.
                address = self._client.settings.address
                raise BrokerUnavailable(f"{address} cannot delete a message ({failure['Code']})")
        with self._lock:
            for lease in leases:
                self._held.pop(lease, None)

    def close(self) -> None:
        """Make what is still held visible at once."""
        self._closing.set()
        self._thread.join()
        self._set_visibility(0)
        self._held.clear()

    def _extend(self) -> None:
        visibility = self._client.settings.visibility
        while not self._closing.wait(visibility / _EXTENSIONS_PER_TIMEOUT):
            self._set_visibility(visibility)

    def _set_visibility(self, seconds: int) -> None:
        with self._lock:
            held = list(self._held)
        with suppress(BrokerError):  # The consumer's next request reports an outage.
            list(self._each_failure("change_message_visibility_batch", held, VisibilityTimeout=seconds))

    def _each_failure(self, action: str, leases: Sequence[Lease], **fields: int) -> Iterator[dict[str, Any]]:
        receipts: defaultdict[str, list[str]] = defaultdict(list)
        for queue_url, receipt in leases:
            receipts[queue_url].append(receipt)
        for queue_url, each in receipts.items():
            for batch in batches(each):
                entries = [{"Id": str(n), "ReceiptHandle": one, **fields} for n, one in enumerate(batch)]
                yield from self._client.sqs(action, QueueUrl=queue_url, Entries=entries).get("Failed", [])
