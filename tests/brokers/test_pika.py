"""Fails if pika changes the internals on which `rabbitmq/connection.py` depends. No server is needed."""

from contextlib import closing
from unittest.mock import Mock

import pika
import pytest
from pika import frame, spec
from pika.adapters.select_connection import IOLoop
from pika.channel import Channel

from postroad.brokers.transports.rabbitmq.connection import Connection, disable_cancel
from tests.brokers.foreign import DeepHeaders


@pytest.fixture
def channel():
    """An open channel, on a connection that has no socket."""
    with closing(IOLoop()) as loop:
        connection = Connection(
            pika.ConnectionParameters(), custom_ioloop=loop, internal_connection_workflow=False
        )
        connection.connection_state = connection.CONNECTION_OPEN
        connection._send_method = Mock()
        channel = connection._channels[1] = Channel(connection, 1, None)
        channel._set_state(channel.OPEN)
        yield channel


@pytest.mark.parametrize("read_size", [1, 100, 10_000])
def test_undecodable_properties_are_delivered_with_their_bytes(channel, read_size):
    delivered = []
    channel.basic_consume(
        "queue", lambda _, __, properties, body: delivered.append(properties), consumer_tag="c"
    )
    deliver = frame.Method(1, spec.Basic.Deliver("c", 1, False, "", "queue")).marshal()
    good, bad = (frame.Header(1, 0, each).marshal() for each in (pika.BasicProperties("text"), DeepHeaders()))
    data = deliver + good + deliver + bad + deliver + good
    for start in range(0, len(data), read_size):
        channel.connection._on_data_available(data[start : start + read_size])
    assert [each.content_type for each in delivered] == ["text", None, "text"]
    assert delivered[1].header_frame == bad


def test_a_channel_closes_without_a_cancel(channel):
    channel.basic_consume("queue", Mock(), consumer_tag="c")
    channel.connection._on_data_available(frame.Method(1, spec.Basic.ConsumeOk("c")).marshal())
    disable_cancel(channel)
    channel.close()
    sent = [type(call.args[1]) for call in channel.connection._send_method.call_args_list]
    assert sent == [spec.Basic.Consume, spec.Channel.Close]
