"""`python -m tests.stores.racing_app URL NUMBER` sends one job as soon as its standard input closes."""

import sys

from postroad import Bus
from tests.stores.rig import Job

bus = Bus("racer", sys.argv[1])


@bus.handler
def jobs(job: Job): ...


bus.store  # noqa: B018 (loads the store's modules now, so that the processes reach the database together)
print(flush=True)
sys.stdin.read()
bus.send(Job("a", int(sys.argv[2])))
