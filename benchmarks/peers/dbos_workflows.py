"""DBOS: a queued workflow of three steps, each of which is checkpointed."""

from dbos import DBOS

from benchmarks.peers.dbos_queue import configure, fill_or_drain, finished

configure("workflows")


@DBOS.step()
def add_one(total: int) -> int:
    return total + 1


@DBOS.workflow()
def count_to_three() -> None:
    if add_one(add_one(add_one(0))) == 3:
        finished.release()


fill_or_drain("workflows", lambda _: DBOS.enqueue_workflow("workflows", count_to_three))
