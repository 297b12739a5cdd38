"""Throw-away servers on loopback, for tests, benchmarks and `scripts/server`."""

from servers.base import NotInstalled, Server
from servers.imap import Dovecot
from servers.kafka import Kafka
from servers.nginx import Nginx
from servers.pgbouncer import PgBouncer
from servers.postgres import Postgres
from servers.proxy import Proxy
from servers.rabbitmq import RabbitMQ
from servers.s3 import MinIO
from servers.sftp import OpenSSH
from servers.sqs import ElasticMQ, MotoSns

__all__ = [
    "Dovecot",
    "ElasticMQ",
    "Kafka",
    "MinIO",
    "MotoSns",
    "Nginx",
    "NotInstalled",
    "OpenSSH",
    "PgBouncer",
    "Postgres",
    "Proxy",
    "RabbitMQ",
    "Server",
]
