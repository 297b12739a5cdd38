"""Workers that a test moves by hand."""

from postroad.testing.worker import SteppedWorker


class Steps:
    """Runs the subscriptions of some buses one claim at a time."""

    def __init__(self, *buses):
        self.workers = [SteppedWorker(bus, {}) for bus in buses]
        self.runners = {each.subscription.name: (one, each) for one in self.workers for each in one.runners}

    def claim(self, name, size=100):
        worker, runner = self.runners[name]
        worker.heartbeat()
        return worker.claim(runner, size)

    def run(self, name, claimed=None, size=100):
        worker, runner = self.runners[name]
        if claimed := claimed or self.claim(name, size):
            worker.run(runner, claimed)
        return bool(claimed)

    def drain(self):
        while sum(self.run(name) for name in self.runners):
            pass

    def close(self):
        for worker in self.workers:
            worker.stop()
