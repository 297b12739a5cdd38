"""What every action on a stuck message or pattern needs: its transaction, and the audit log."""

from postroad.operations.controls.actions import LetterAction
from postroad.operations.directory import Directory
from postroad.stores.admin.access import AdminTransaction

OPERATORS_SOURCE = "postroad.operator"  # of the messages that an operator's action sends


class ActionContext:
    """One action's transaction."""

    def __init__(self, tx: AdminTransaction, operator: str) -> None:
        self.tx = tx
        self.directory = Directory(tx)
        self._operator = operator

    def record(self, verb: str, detail: str, touched: list[tuple[int, int]]) -> None:
        """Put the action in the audit log, with each message and subscription that it has touched."""
        action = LetterAction(self._operator, verb, detail)
        for subscription in sorted({id for _, id in touched}):
            action.record(self.tx, subscription, [number for number, id in touched if id == subscription])

    def obstacle(self, subscription: int) -> str:
        """A sentence for the end of an answer, if the subscription will not run anything yet."""
        name = self.directory.name(subscription)
        if self.directory.by_id[subscription].paused:
            return f" Nothing happens until {name} is resumed."
        if not self.tx.subscriptions.has_workers(subscription):
            return f" Nothing happens until a worker runs {name}."
        return ""
