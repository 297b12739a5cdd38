"""Actions on one message that waits, is delayed or awaits a retry."""

from postroad.core.messages.alerts import dead_letter_ref
from postroad.core.messages.delivery import Reason
from postroad.core.messages.headers import add_default_headers, propagated_headers
from postroad.core.messages.replies import Dropped, fault_for
from postroad.core.waits import BrokerWait
from postroad.operations.dead.selection import REF
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.messages import is_storable
from postroad.operations.reports.waits import describe_wait
from postroad.operations.stuck.context import OPERATORS_SOURCE, ActionContext
from postroad.patterns.stateful import CONTROL_TYPES
from postroad.stores.admin.messages import StoredMessage
from postroad.stores.admin.queues import StoredDelivery
from postroad.stores.admin.subscriptions import NO_HANDLER_ID

_MAX_WITH_ID = 100
_NOT_QUEUED = ("waiting", "retrying", "scheduled")
_STATES = {
    "ready": "is queued already",
    "held": "is queued behind an earlier message of its key",
    "running": "is running",
    "dead": "is a dead letter",
    "retrying": "awaits a retry",
    "scheduled": "is delayed",
    "waiting": "waits",
}


class StuckMessage:
    def __init__(self, context: ActionContext, id: str) -> None:
        self._context, self._tx = context, context.tx
        self._delivery = delivery = _find(context, id)
        self._message = _stored(context, delivery.message)
        self._place = delivery.message, delivery.subscription
        self._name = repr(self._message.id)

    def run_now(self) -> str:
        number, subscription = self._place
        if subscription == NO_HANDLER_ID:
            raise Refused(f"no handler takes {self._message.channel}: deploy one, or give {self._name} up")
        if not self._tx.deliveries.make_due(subscription, number):
            state = self._delivery.state
            how = "is due already" if state in _NOT_QUEUED else _STATES[state]
            raise Refused(f"{self._name} {how}, so nothing was changed")
        self._context.record("run now", "", [self._place])
        return f"{self._name} is due now.{self._context.obstacle(subscription)}"

    def give_up(self, shown: str | None) -> str:
        (number, subscription), wait = self._place, self._delivery.wait
        if wait is None or self._delivery.state not in ("waiting", "retrying"):
            raise Refused(f"{self._name} {_STATES[self._delivery.state]}, so it has no wait to give up")
        awaits = describe_wait(self._tx, self._delivery)[0] or str(wait)
        if shown not in (None, awaits):
            raise Refused(f"{self._name} now waits for {awaits}, so nothing was changed")
        reason: Reason = "undeliverable" if isinstance(wait, BrokerWait) else "unmet"
        error = f"an operator gave up waiting for {awaits}"
        stored = self._context.directory.by_id.get(subscription)
        holds = stored is not None and stored.declaration.on_dead == "hold"
        if not self._tx.deliveries.give_up(subscription, number, wait, reason, error, holds):
            raise Refused(f"{self._name} has just stopped waiting, so nothing was changed")
        self._answer(reason, error)
        self._context.record("give up", f"waiting for {awaits}", [self._place])
        return f"{self._name} is a dead letter now, which you can retry, edit or discard."

    def cancel(self, with_dead: bool) -> str:
        if self._delivery.state == "dead" and not with_dead:
            raise Refused(f"{self._name} has become a dead letter, so nothing was changed")
        if self._message.type in CONTROL_TYPES:
            raise Refused(
                f"{self._name} steers a pattern: act on its group, gap, process or workflow instead"
            )
        if not (withdrawn := self._tx.deliveries.withdraw([self._message.number], with_dead=True)):
            raise Refused(f"{self._name} was not cancelled, as a subscription has begun or finished it")
        if self._delivery.state != "dead":  # A dead letter's requester has had its `Fault` already.
            self._answer("cancelled", "cancelled")
        self._context.record("cancel", "", withdrawn)
        return f"{self._name} is cancelled."

    def _answer(self, reason: Reason | Dropped, error: str) -> None:
        """Whoever waits for a reply learns that none will come."""
        stored = self._context.directory.by_id.get(self._delivery.subscription)
        request, replier = self._message.as_delivery(), stored.full_name if stored else OPERATORS_SOURCE
        faults = fault_for(request, OPERATORS_SOURCE, replier, reason, error)
        for fault in faults:
            add_default_headers(
                fault, propagated_headers(request, stored.declaration.propagate if stored else ())
            )
        self._tx.send(faults)


def _find(context: ActionContext, id: str) -> StoredDelivery:
    tx, ref = context.tx, REF.fullmatch(id)
    numbers = [int(ref[1])] if ref else tx.messages.with_id(id, _MAX_WITH_ID) if is_storable(id) else []
    found = {dead_letter_ref(each.message, each.subscription): each for each in tx.queues.deliveries(numbers)}
    if ref:
        found = {id: found[id]} if id in found else {}
    found = {name: each for name, each in found.items() if each.state in _NOT_QUEUED} or found
    if len(found) > 1:
        refs = ", ".join(
            f"{name} ({context.directory.name(each.subscription)})" for name, each in found.items()
        )
        raise Refused(f"{id!r} is unfinished in several places: give one of {refs}")
    if not found:
        raise NotFound(f"{id!r} is no unfinished message, so nothing was changed: it may have just ended")
    return found.popitem()[1]


def _stored(context: ActionContext, number: int) -> StoredMessage:
    if (message := context.tx.messages.get(number)) is None:
        raise NotFound("the message has just ended and been pruned, so nothing was changed")
    return message
