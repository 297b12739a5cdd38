"""Publishes to Postroad's topic, and to bound queues and topics.

AWS may refuse one entry of a request and take the next. So a batch goes in rounds with at most one message
for each key, and the requests of a round run side by side.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from postroad.brokers import BEHIND, CONFIRMED, BrokerError, Departure, Interest, Outcome, Queue, Topic
from postroad.brokers.protocol import Place
from postroad.brokers.transports.sqs.client import MAX_CONNECTIONS, MAX_ENTRIES, Denied, Invalid, Missing
from postroad.brokers.transports.sqs.messages import Message, encode
from postroad.brokers.transports.sqs.names import FIFO
from postroad.brokers.transports.sqs.topology import Topology

_MAX_MESSAGE = 1024 * 1024  # the most that a queue or topic can be set to take, in bytes
_MAX_REQUEST = 256 * 1024  # what a topic takes by default; a larger message goes alone, for AWS to decide
_UNHANDLED = Outcome("later", "no service has declared a handler for it on SQS")


class _Request(NamedTuple):
    place: Place | None  # None is Postroad's own topic.
    messages: dict[int, Message]  # by position in the batch


class SqsPublisher:
    def __init__(self, topology: Topology) -> None:
        self._client = topology.client
        self._routes = topology.routes
        self._topology = topology
        self._topic = self._topology.topic
        self._pool = ThreadPoolExecutor(MAX_CONNECTIONS, "postroad-sqs-publish")
        self._read_at = -math.inf
        self._interests: dict[str, set[Interest]] | None = None
        self._recipients: dict[tuple[str, str], list[str]] = {}
        self._topic_refusals: dict[str, Outcome | None] = {}

    def publish(self, batch: Sequence[Departure]) -> list[Outcome]:
        # `declare` waits for as long, so every publisher knows of a service by the time that it is ready.
        if (now := time.monotonic()) >= self._read_at + self._client.settings.settle:
            self._read_at, self._interests, self._recipients, self._topic_refusals = now, None, {}, {}
        outcomes = [BEHIND] * len(batch)
        by_key: defaultdict[str | int, deque[int]] = defaultdict(deque)
        for index, (envelope, _) in enumerate(batch):
            by_key[index if envelope.key is None else envelope.key].append(index)
        waiting = list(by_key.values())
        while waiting:
            for index, outcome in self._publish_round({each[0]: batch[each[0]] for each in waiting}):
                outcomes[index] = outcome
            waiting = [each for each in waiting if outcomes[each.popleft()] == CONFIRMED and each]
        return outcomes

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._client.close()

    def _publish_round(self, departures: dict[int, Departure]) -> Iterator[tuple[int, Outcome]]:
        by_place: defaultdict[Place | None, dict[int, Message]] = defaultdict(dict)
        for index, departure in departures.items():
            place = self._routes.get(departure.envelope.channel)
            message = encode(departure, None if place else self._recipients_of(departure))
            if message.size > _MAX_MESSAGE:
                reason = f"it is {message.size:,} bytes on the wire, and AWS takes 1 MiB: use a claim check"
                yield index, Outcome("undeliverable", reason)
            elif not place and departure.kind != "event" and not self._recipients_of(departure):
                yield index, _UNHANDLED
            elif (
                isinstance(place, Topic)
                and departure.kind != "event"
                and (refusal := self._unsubscribed(place))
            ):
                yield index, refusal
            else:
                by_place[place][index] = message
        requests = [request for place, each in by_place.items() for request in _requests(place, each)]
        for outcomes in self._pool.map(self._send, requests):
            yield from outcomes.items()

    def _recipients_of(self, departure: Departure) -> list[str]:
        channel, kind = departure.envelope.channel, departure.kind
        if self._interests is None:
            services = self._topology.services()
            self._interests = dict(
                zip(services, self._pool.map(self._topology.interests_of, services.values()), strict=True)
            )
        if (channel, kind) not in self._recipients:
            self._recipients[channel, kind] = sorted(
                queue
                for queue, interests in self._interests.items()
                if any(each.matches(channel, kind) for each in interests)
                # A subscription outlives its queue, and SNS would then confirm a command and drop it.
                and (kind == "event" or self._topology.has_queue(queue))
            )
        return self._recipients[channel, kind]

    def _unsubscribed(self, place: Topic) -> Outcome | None:
        """SNS confirms and drops a message for a topic without subscribers, so a command must wait."""
        if place.name not in self._topic_refusals:
            try:
                subscriptions = self._client.subscriptions(self._topology.topic_arn(place.name))
                refusal = None if subscriptions else Outcome("later", f"{place.name} has no subscription")
            except BrokerError as error:
                refusal = _outcome_of(error, place)
            self._topic_refusals[place.name] = refusal
        return self._topic_refusals[place.name]

    def _send(self, request: _Request) -> dict[int, Outcome]:
        place, messages = request
        try:
            response = self._call(request)
        except BrokerError as error:
            if isinstance(error, Invalid) and len(messages) > 1:  # One of them may be at fault, or their sum.
                return {
                    index: self._send(_Request(place, {index: messages[index]}))[index] for index in messages
                }
            return dict.fromkeys(messages, _outcome_of(error, place))
        outcomes = dict.fromkeys(messages, Outcome("later", "AWS did not say whether it took the message"))
        outcomes |= {int(each["Id"]): CONFIRMED for each in response.get("Successful", [])}
        for each in response.get("Failed", []):
            refusal = self._client.refusal(
                "take it", each["Code"], each.get("Message", ""), each["SenderFault"]
            )
            outcomes[int(each["Id"])] = _outcome_of(refusal, place)
        return outcomes

    def _call(self, request: _Request) -> Any:
        place, messages = request
        name = place.name if place else self._topic
        body, entries = "MessageBody" if isinstance(place, Queue) else "Message", []
        for index, each in messages.items():
            entry = {"Id": str(index), body: each.body, "MessageAttributes": each.attributes}
            if name.endswith(FIFO):
                entry |= {"MessageGroupId": each.group, "MessageDeduplicationId": each.digest}
            entries.append(entry)
        if isinstance(place, Queue):
            url = self._topology.queue_url(name)
            return self._client.sqs("send_message_batch", QueueUrl=url, Entries=entries)
        topic = self._topology.topic_arn(name)
        return self._client.sns("publish_batch", TopicArn=topic, PublishBatchRequestEntries=entries)


def _outcome_of(error: BrokerError, place: Place | None) -> Outcome:
    """Raise the error unless it concerns only some messages, which must not hold up the others."""
    if isinstance(error, Invalid):
        return Outcome("undeliverable", str(error))
    if place and isinstance(error, Missing | Denied):
        return Outcome("later", str(error))
    raise error


def _requests(place: Place | None, messages: dict[int, Message]) -> Iterator[_Request]:
    packed: dict[int, Message] = {}
    for index, message in messages.items():
        size = message.size + sum(each.size for each in packed.values())
        if packed and (len(packed) == MAX_ENTRIES or size > _MAX_REQUEST):
            yield _Request(place, packed)
            packed = {}
        packed[index] = message
    yield _Request(place, packed)
