"""Services that take envelopes, tombstones and Protobuf messages."""

import os
from dataclasses import dataclass

from google.protobuf.api_pb2 import Mixin

from postroad import Envelope, Tombstone, event
from tests.brokers.apps.common import add_roles, new_bus, record
from tests.support.database import connection_type

NS = os.environ["NAMESPACE"]
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()


@event(f"{NS}.paid", key="account")
@dataclass
class Paid:
    account: str
    number: int


class Protobuf:
    content_type = "application/x-protobuf"

    def __init__(self, cls):
        self.decode = cls.FromString

    def encode(self, message):
        return message.SerializeToString(deterministic=True)


def everything():
    @bus.handler(on=f"{NS}.#")
    def note(message: Envelope, db: Db):
        record(db, message.channel, message.body)


def echoes():
    @bus.handler(on=f"{NS}.paid", where=lambda message: isinstance(message.data, list))
    def echo(message: Envelope, db: Db):
        record(db, message.key, (message.id.split("-")[0], str(message.data[0])))


def protobuf():
    event(f"{NS}.mixin", key="name", codec=Protobuf(Mixin))(Mixin)


def mirror():
    @bus.handler
    def mirror(change: Mixin | Tombstone, db: Db):
        deleted = isinstance(change, Tombstone)
        record(db, *((change.key, "deleted") if deleted else (change.name, len(change.root))))

    @bus.handler(on=f"{NS}.raw")
    def raw(message: Envelope, db: Db):
        record(db, "raw", message.body)


add_roles(globals())
