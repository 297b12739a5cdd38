"""A claim check with the shortest grace period."""

from pathlib import Path

from postroad import Bus
from postroad.endpoints import ClaimCheck

bus = Bus("scans")
blobs = ClaimCheck(bus, Path(__file__).with_name("blobs"), grace=1)
