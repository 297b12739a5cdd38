"""Creates and finds queues, topics and subscriptions.

    postroad.fifo (topic) ── `postroadto` has the queue's name ──> postroad-<service>.fifo
    a bound topic ─────────────────────────────────────────────> postroad-<service>-<topic>-<digest>

All of Postroad's messages pass through one topic into one queue for each service, so that a key keeps its
order across channels. SNS takes up to 15 minutes to apply a changed filter policy, and drops messages
meanwhile. So a filter matches only its queue's name, which never changes, and publishers do the routing.
They learn a service's interests from further values in its filter policy, which match no message.
"""

import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from postroad.brokers import Interest, Queue, Routes, Topic
from postroad.brokers.transports.sqs.client import Client, Invalid, Missing
from postroad.brokers.transports.sqs.messages import RECIPIENTS
from postroad.brokers.transports.sqs.names import FIFO, name_in, queue_name

_RETENTION = 14 * 24 * 3600  # the longest that SQS allows, in seconds
_NEW_QUEUE_SECONDS = 1  # AWS asks for this pause before a new queue is used.


class Inbox(NamedTuple):
    """A queue that a service reads.

    Attributes:
        name: The queue's name, or its ARN if `bind` gave one.
        channel: The channel that is bound to it, or None for the service's own queue.
        topic: The name or ARN of the topic that feeds it, or None if it is another system's queue.
    """

    name: str
    channel: str | None
    topic: str | None


class Topology:
    """Closing it closes its client."""

    def __init__(self, client: Client, routes: Routes) -> None:
        self.client = client
        self.routes = routes
        self._prefix, self._settle = client.settings.prefix, client.settings.settle
        self._urls: dict[str, str] = {}

    @cached_property
    def topic(self) -> str:
        """The ARN of Postroad's topic. Creating it is idempotent, and the only way to look it up by name."""
        created = self.client.sns("create_topic", Name=self._prefix + FIFO, Attributes={"FifoTopic": "true"})
        return str(created["TopicArn"])

    def topic_arn(self, name: str) -> str:
        return name if name.startswith("arn:") else f"{self.topic.rpartition(':')[0]}:{name}"

    def queue_url(self, name: str) -> str:
        if name not in self._urls:
            owner = {"QueueOwnerAWSAccountId": name.split(":")[4]} if name.startswith("arn:") else {}
            self._urls[name] = self.client.sqs("get_queue_url", QueueName=name_in(name), **owner)["QueueUrl"]
        return self._urls[name]

    def has_queue(self, name: str) -> bool:
        try:
            self.client.sqs("get_queue_url", QueueName=name)
        except Missing:
            return False
        return True

    def inboxes(self, service: str, interests: Sequence[Interest]) -> list[Inbox]:
        """The service's own queue comes first."""
        own = Inbox(queue_name(self._prefix, service), None, self._prefix + FIFO)
        places = {self.routes[channel]: channel for channel, _ in interests if channel in self.routes}
        return [own, *(self._bound_inbox(service, channel) for channel in places.values())]

    def _bound_inbox(self, service: str, channel: str) -> Inbox:
        place = self.routes[channel]
        if isinstance(place, Queue):
            return Inbox(place.name, channel, None)
        # A standard topic cannot feed a FIFO queue, so each topic has a queue of its own kind.
        name = queue_name(self._prefix, f"{service} {place.name}", place.name.endswith(FIFO))
        return Inbox(name, channel, place.name)

    def depth(self, inbox: Inbox) -> int:
        """About how many messages have not been deleted, with those that a consumer holds."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        url = self.queue_url(inbox.name)
        counts = self.client.sqs("get_queue_attributes", QueueUrl=url, AttributeNames=names)["Attributes"]
        return sum(int(counts[name]) for name in names)

    def declare(self, service: str, interests: Sequence[Interest]) -> tuple[list[str], bool]:
        """Returns the ARNs of the subscriptions, and whether it has waited for publishers to see them."""
        own, *bound = self.inboxes(service, interests)
        subscription = self._subscribe(own)
        wanted = {each for each in interests if each.channel not in self.routes}
        has_waited = False
        # Another worker may overwrite the policy at the same time, so it is read again after each change.
        while not wanted <= (declared := self.interests_of(subscription)):
            self._set_interests(subscription, own, declared | wanted)
            has_waited = True
        subscriptions = [subscription]
        for inbox in bound:
            if inbox.topic:
                subscriptions.append(self._subscribe(inbox))
            else:
                self.queue_url(inbox.name)
        return subscriptions, has_waited

    def withdraw(self, service: str, channels: Sequence[str]) -> None:
        [own] = self.inboxes(service, [])
        if subscription := self._subscription_of(own):
            declared = self.interests_of(subscription)
            self._set_interests(
                subscription, own, {each for each in declared if each.channel not in channels}
            )
        still_bound = {place for channel, place in self.routes.items() if channel not in channels}
        for channel in channels:
            if isinstance(place := self.routes.get(channel), Topic) and place not in still_bound:
                with suppress(Missing):
                    if subscription := self._subscription_of(self._bound_inbox(service, channel)):
                        self.client.sns("unsubscribe", SubscriptionArn=subscription)

    def services(self) -> dict[str, str]:
        """The subscription of each service's queue, by the queue's name."""
        found = {name_in(queue): arn for queue, arn in self.client.subscriptions(self.topic).items()}
        return {name: arn for name, arn in found.items() if name.startswith(f"{self._prefix}-")}

    def interests_of(self, subscription: str) -> set[Interest]:
        attributes = self.client.sns("get_subscription_attributes", SubscriptionArn=subscription)
        values = json.loads(attributes["Attributes"].get("FilterPolicy") or "{}").get(RECIPIENTS, [])
        lists: list[Any] = [value.split(" ") for value in values if isinstance(value, str)]
        return {Interest(channel, kind) for kind, *channels in lists for channel in channels}

    def close(self) -> None:
        self.client.close()

    def _set_interests(self, subscription: str, inbox: Inbox, interests: Iterable[Interest]) -> None:
        self.client.sns(
            "set_subscription_attributes",
            SubscriptionArn=subscription,
            AttributeName="FilterPolicy",
            AttributeValue=_filter_policy(inbox, interests),
        )
        time.sleep(self._settle)  # Publishers read the interests again within this time.

    def _subscription_of(self, inbox: Inbox) -> str | None:
        return self.client.subscriptions(self.topic_arn(inbox.topic or "")).get(self._queue_arn(inbox))

    def _queue_arn(self, inbox: Inbox) -> str:
        _, partition, _, region, account, _ = self.topic.split(":")
        return f"arn:{partition}:sqs:{region}:{account}:{inbox.name}"

    def _subscribe(self, inbox: Inbox) -> str:
        subscription = self._subscription_of(inbox)  # This fails for a missing topic, before a queue is made.
        topic, queue = self.topic_arn(inbox.topic or ""), self._queue_arn(inbox)
        if not self.has_queue(inbox.name):
            self.client.sqs("create_queue", QueueName=inbox.name, Attributes=_queue_attributes(queue, topic))
            time.sleep(min(self._settle, _NEW_QUEUE_SECONDS))
        if subscription:
            return subscription
        # A bound topic sends notifications, because raw delivery drops a message with over ten attributes.
        own = {"RawMessageDelivery": "true", "FilterPolicy": _filter_policy(inbox, [])}
        try:
            created = self.client.sns(
                "subscribe",
                TopicArn=topic,
                Protocol="sqs",
                Endpoint=queue,
                Attributes={} if inbox.channel else own,
                ReturnSubscriptionArn=True,
            )
        except Invalid:
            if subscription := self._subscription_of(inbox):  # Another worker was first, and has changed it.
                return subscription
            raise
        return str(created["SubscriptionArn"])


def _filter_policy(inbox: Inbox, interests: Iterable[Interest]) -> str:
    """A policy may have only 150 values, so the channels of a kind share one."""
    channels: dict[str, list[str]] = {}
    for channel, kind in sorted(interests):
        channels.setdefault(kind, []).append(channel)
    lists = (" ".join([kind, *names]) for kind, names in channels.items())
    return json.dumps({RECIPIENTS: [inbox.name, *lists]})


def _queue_attributes(queue: str, topic: str) -> dict[str, str]:
    """There is no redrive policy, because it would take a message out of its key's order."""
    permission = {
        "Effect": "Allow",
        "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": queue,
        "Condition": {"ArnEquals": {"aws:SourceArn": topic}},
    }
    attributes = {
        "MessageRetentionPeriod": str(_RETENTION),
        "Policy": json.dumps({"Version": "2012-10-17", "Statement": [permission]}),
    }
    return attributes | ({"FifoQueue": "true"} if queue.endswith(FIFO) else {})
