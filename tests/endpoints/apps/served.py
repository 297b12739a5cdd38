"""An HTTP source for `postroad serve`."""

import os

from postroad import Bus
from postroad.endpoints import HttpSource

bus = Bus("shop")
other = HttpSource(bus, "web.other", verify=lambda headers, body: False)
api = HttpSource(bus, "web.raw", token=os.environ["TOKEN"])
