"""Has the subscriptions `old` and `gone`."""

from postroad import Bus
from tests.subscriptions.messages import Closed, Opened, collect

bus = Bus("shop")

collect(bus, "old", Opened)
collect(bus, "gone", Closed)
