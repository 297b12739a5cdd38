"""What other systems do with a broker, through its plain client."""

import struct

import pika
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import eventually


class DeepHeaders(pika.BasicProperties):
    """Tables nested deeper than pika will write or read."""

    def encode(self):
        table = bytes(4)
        for _ in range(40):
            table = struct.pack(">I", len(table) + 3) + b"\x01aF" + table
        return [struct.pack(">H", self.FLAG_HEADERS), table]


def new_queue(client, bound_to=None, name=""):
    queue = client.queue_declare(name, exclusive=True).method.queue
    if bound_to:
        client.exchange_declare("postroad", "topic", durable=True)
        client.queue_bind(queue, "postroad", bound_to)
    return queue


def get(client, queue):
    return eventually(lambda: (found := client.basic_get(queue, auto_ack=True))[0] and found[1:])


def produce(cluster, topic, value, key=None, headers=None):
    producer = Producer(cluster)
    producer.produce(topic, value, key, partition=0, headers=headers)
    assert producer.flush(60) == 0


def create_topics(cluster, **partitions):
    admin = AdminClient(cluster)
    for creation in admin.create_topics(
        [NewTopic(name, count) for name, count in partitions.items()]
    ).values():
        creation.result()
