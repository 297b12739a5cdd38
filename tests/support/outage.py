"""Time that passes in a harness while no worker runs."""


def workers_down_for(test, seconds):
    test._clock.move_to(test._clock.now + seconds)
    for worker in test._workers:
        worker.heartbeat()
