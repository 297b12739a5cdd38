"""Throw-away servers on loopback, for tests, benchmarks and `scripts/server`."""

from servers.base import NotInstalled, Server
from servers.kafka import Kafka
from servers.pgbouncer import PgBouncer
from servers.postgres import Postgres
from servers.proxy import Proxy
from servers.rabbitmq import RabbitMQ
from servers.sqs import ElasticMQ, MotoSns

__all__ = [
    "ElasticMQ",
    "Kafka",
    "MotoSns",
    "NotInstalled",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "RabbitMQ",
    "Server",
]
