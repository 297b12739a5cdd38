"""The next version of `before_rename.py`: `old` is now `new`, and `gone` is deleted."""

from postroad import Bus
from tests.subscriptions.messages import Opened

bus = Bus("shop")


@bus.handler
def new(opened: Opened):
    print("got", opened.n)
