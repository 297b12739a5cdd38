"""Collects a batch's results into a settlement, and knows which keys may go no further in it."""

from typing import Any

from postroad.core.delivery import Delivery, Outcome
from postroad.core.settlement import Settlement
from postroad.core.turn import Buried, Turn
from postroad.engine import outcomes
from postroad.engine.flow import Flow


class Ledger:
    def __init__(self, flow: Flow, worker: int) -> None:
        self._flow = flow
        self._options = flow.subscription.options
        self._settlement = Settlement(flow.id, worker)
        self._stopped: set[str | None] = set()
        self.has_woken = False

    def is_stopped(self, key: str | None) -> bool:
        return key is not None and key in self._stopped

    def take(self) -> Settlement:
        """What has been recorded since the last time."""
        taken = self._settlement
        self._settlement = Settlement(taken.subscription, taken.worker)
        return taken

    def succeed(self, turn: Turn, is_last_look: bool, seconds: float) -> None:
        settlement = self._settlement
        settlement.outgoing += turn.outgoing
        settlement.tally.seconds += seconds
        if turn.writes or turn.wakes or turn.cancelled:
            turn.scope.state.apply(turn.writes)
            settlement.writes += turn.writes
            settlement.cancelled += turn.cancelled
            settlement.wakes += turn.wakes
            if turn.wakes:
                self._stopped.add(turn.key)
                self.has_woken = True
        if turn.fate is None:
            for delivery in turn.deliveries:
                settlement.finish(delivery)
                settlement.keys.add(delivery.message_key)
                settlement.handled_types.add(delivery.type)
            settlement.tally.handled += len(turn.deliveries)
        elif isinstance(turn.fate, Buried):
            self.keep(turn.delivery, outcomes.dead(turn.delivery, self._options, *turn.fate, holds=False))
        else:
            self.keep(
                turn.delivery, outcomes.waiting(turn.delivery, self._options, *turn.fate, is_last_look, True)
            )

    def keep(self, delivery: Delivery, outcome: Outcome) -> None:
        self._settlement.keep(delivery, outcome)
        if outcome.state == "dead":
            for notice in self._flow.subscription.death_notices(self._flow.bus, delivery, outcome):
                notice.sender = self._flow.id
                self._settlement.outgoing.append(notice)
        if outcome.holds or outcome.state == "ready":
            self._stopped.add(outcome.key)  # if it was sorted, the new key, which nothing later may overtake

    def pass_on(self, delivery: Delivery) -> None:
        """Record a message that a broker has taken. It ends no `Wait`, as nothing here has handled it."""
        self._settlement.finish(delivery)
        self._settlement.tally.handled += 1

    def wake(self, awaits: str) -> None:
        if awaits not in self._settlement.wakes:
            self._settlement.wakes.append(awaits)

    def pass_over(self, delivery: Delivery, verdict: Any) -> None:
        """Record what `screen` said of a message that does not reach the handler."""
        self._settlement.tally.unspent += 1
        if isinstance(verdict, Outcome):
            self.keep(delivery, verdict)
        else:
            self._settlement.finish(delivery)
            self._settlement.tally.filtered += 1
