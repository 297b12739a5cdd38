"""Appends each price that it handles to a file."""

from pathlib import Path

from postroad import Bus
from tests.core.test_validated_once import Price

HERE = Path(__file__).parent

bus = Bus("once")


@bus.handler
def keep(price: Price):
    with (HERE / "seen").open("a") as seen:
        print(price.cents, file=seen)
