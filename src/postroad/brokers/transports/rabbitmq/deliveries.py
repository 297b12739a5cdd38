"""Converts RabbitMQ's deliveries."""

from typing import Any

import pika

from postroad.brokers import wire
from postroad.brokers.protocol import Received
from postroad.brokers.transports.rabbitmq.connection import UnreadableProperties
from postroad.brokers.transports.rabbitmq.topology import channel_to
from postroad.core.messages.outgoing import REPLY_TO
from postroad.core.messages.raw import Raw

DELIVERY_HEADERS = ("x-delivery-count", "x-acquired-count")  # These differ at each delivery.
PROPERTIES = (
    *("app_id", "content_encoding", "content_type", "correlation_id", "delivery_mode", "expiration"),
    *("message_id", "priority", "reply_to", "timestamp", "type", "user_id"),
)
UNKNOWN_CHANNEL = "postroad.unknown"


def received_from(
    channel: str | bytes | None, method: Any, properties: pika.BasicProperties, body: bytes
) -> Received:
    headers = properties.headers or {}
    for header in DELIVERY_HEADERS:
        headers.pop(header, None)
    problem = None
    if isinstance(properties, UnreadableProperties):
        problem = f"the message's properties cannot be read: {properties.reason}"
        headers = {"amqp-header-frame": properties.header_frame}
    if channel is None:
        problem = (
            f"it was published to the exchange {method.exchange!r}, and nothing tells which binding it "
            "came through: have it routed to a queue of its own, and bind that Queue"
        )
    reply_to = properties.reply_to
    if reply_to and isinstance(reply_to, str):
        reply_to = channel_to(reply_to)
    arrival = wire.Arrival(
        channel=UNKNOWN_CHANNEL if channel is None else channel,
        body=body,
        headers=headers,
        native={
            "id": properties.message_id,
            "source": properties.app_id,
            "type": properties.type,
            "datacontenttype": properties.content_type,
            "contentencoding": properties.content_encoding,
            "correlationid": properties.correlation_id,
            REPLY_TO: reply_to,
        },
        source="/rabbitmq",
        redelivered=method.redelivered,
        problem=problem,
        raw=Raw(
            body=body,
            headers={
                name: each.encode() if isinstance(each, str) else each for name, each in headers.items()
            },
            routing_key=method.routing_key,
            properties={"exchange": method.exchange}
            | {name: value for name in PROPERTIES if (value := getattr(properties, name, None)) is not None},
        ),
    )
    return wire.read(arrival)
