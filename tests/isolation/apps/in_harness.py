"""`python -m … APPLICATION` drains the store through the test harness, instead of a worker."""

import importlib
import os
import sys

from postroad.testing import Harness

with Harness(importlib.import_module(sys.argv[1]).bus, store=os.environ["POSTROAD_STORE"]) as test:
    test.drain()
