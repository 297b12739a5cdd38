"""Prices whose codec cannot read a price of 1 while a file named `down` exists."""

import os
from dataclasses import dataclass
from pathlib import Path

from postroad import Bus, Retry, RetryAfter, command
from postroad.codecs import json_codec
from tests.support.markers import note


class Remote:
    content_type = "application/octet-stream"

    def __init__(self, cls):
        self._json = json_codec(cls)
        self.encode = self._json.encode

    def decode(self, body):
        price = self._json.decode(body)
        if price.cents == 1 and Path("down").exists():
            note("refused")
            raise RetryAfter(0.05, "the registry answered 503")
        return price


@command("price", key=os.environ["KEY"], codec=Remote)
@dataclass
class Price:
    sku: str
    shop: str
    cents: int


bus = Bus("prices")


@bus.handler(retry=Retry(attempts=1))
def set_price(price: Price) -> None:
    note("handled", price.cents)
