"""Reads the depth of a service's queues. It leaves out the messages that a worker holds."""

from collections.abc import Sequence

from postroad.brokers.protocol import Backlog
from postroad.brokers.transports.rabbitmq.client import NOT_FOUND, Client, Refused
from postroad.brokers.transports.rabbitmq.settings import Settings


class RabbitMonitor:
    def __init__(self, settings: Settings, queues: Sequence[str]) -> None:
        self._queues = queues
        self._client = Client(settings)

    def backlogs(self) -> list[Backlog]:
        client, found = self._client, []
        for name in self._queues:
            channel = client.open_channel()
            try:
                state = client.request(channel, channel.queue_declare, name, passive=True)
            except Refused as refusal:
                if refusal.code != NOT_FOUND:
                    raise
            else:
                found.append(Backlog(name, state.method.message_count))
                client.schedule(channel.close)
        return found

    def close(self) -> None:
        self._client.close()
