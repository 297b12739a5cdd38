"""A bus on a transport that makes the mistake named in MISTAKE."""

import os
import time

from postroad import Bus, Envelope
from postroad.brokers import CONFIRMED, Outcome, Transport

MISTAKE = os.environ["MISTAKE"]
MESSAGE = Envelope(id="1", channel="faulty.news", type="faulty.news", source="test", body=b"{}")


class Connection:
    has_dropped = False

    def publish(self, batch):
        if MISTAKE == "drops" and not Connection.has_dropped:
            Connection.has_dropped = self.is_dead = True
        if hasattr(self, "is_dead"):
            raise BrokenPipeError("faulty://user:hunter2@host")
        wrong = {"none": None, "status": [Outcome("ok")], "strings": ["confirmed"], "short": []}
        return wrong.get(MISTAKE, [CONFIRMED] * len(batch))

    def receive(self, limit, timeout):
        time.sleep(timeout)  # As a broker with nothing to deliver does.
        return [MESSAGE] if MISTAKE == "envelopes" else []

    def acknowledge(self):
        if MISTAKE == "raises":
            raise KeyError("hunter2")

    def is_drained(self):
        return None if MISTAKE == "drained" else True

    def close(self):
        pass


class Faulty(Transport):
    def declare(self, service, interests):
        pass

    def publisher(self):
        return None if MISTAKE == "publisher" else Connection()

    def consumer(self, service, interests):
        return Connection()


bus = Bus("faulty", broker=Faulty())
bus.send(MESSAGE)
