"""A bus whose broker takes each batch, but whose confirmation is lost in the way that LOSS names."""

import os
import signal
import time
from pathlib import Path

from postroad import Bus
from postroad.brokers import BrokerUnavailable, Transport
from tests.support.markers import note


class Connection:
    def publish(self, batch):
        note("published")
        if os.environ["LOSS"] == "worker":
            os.kill(os.getpid(), signal.SIGKILL)
        raise BrokerUnavailable("no confirmation came")

    def receive(self, limit, timeout):
        time.sleep(timeout)
        return []

    def acknowledge(self):
        pass

    def is_drained(self):
        return True

    def close(self):
        pass


class Unconfirming(Transport):
    def declare(self, service, interests):
        pass

    def publisher(self):
        if Path("published").exists():
            raise BrokerUnavailable("it is down")
        return Connection()

    def consumer(self, service, interests):
        return Connection()


bus = Bus("shop", broker=Unconfirming())
