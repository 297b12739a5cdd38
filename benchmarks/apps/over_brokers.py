"""The payment job on the broker in POSTROAD_BROKER, as it is without one."""

from benchmarks.apps.payments import with_asyncpg
from postroad import Bus

bus = Bus("payments")
bus.include(with_asyncpg)
