"""Reads prices in Avro from another system's topic."""

import os
from dataclasses import dataclass

from postroad import Retry, Topic, event
from postroad.codecs import Avro
from tests.brokers.apps.common import new_bus, record
from tests.support.database import connection_type

NS = os.environ["NAMESPACE"]
Db = connection_type(os.environ["POSTROAD_STORE"])
bus = new_bus()


@event(f"{NS}.price", key=os.environ["KEY"] or None, codec=Avro(os.environ["REGISTRY"]))
@dataclass
class Price:
    sku: str
    cents: int


bus.bind(Price, Topic(f"{NS}_prices"), direction="in")


@bus.handler(retry=Retry(attempts=1))
def set_price(price: Price, db: Db):
    record(db, price.sku, price.cents)
