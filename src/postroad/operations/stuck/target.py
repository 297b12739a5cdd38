"""The group, gap, process instance or workflow that an action is for."""

import re
from collections.abc import Iterable
from functools import cached_property

import msgspec

from postroad.core import limits
from postroad.core.messages.alerts import dead_letter_ref
from postroad.core.messages.chunks import chunked
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Headers
from postroad.core.messages.headers import add_default_headers
from postroad.core.messages.outgoing import INHERITED_HEADERS, Outgoing
from postroad.core.runs.settlement import CANCEL_NOTICE, CANCELLED_MARK, IGNORES_CANCEL
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.messages import is_storable
from postroad.operations.reports.openings import Record, read_record, ref_of
from postroad.operations.stuck.context import ActionContext
from postroad.patterns.open_state import GapState, InstanceState, WorkflowState
from postroad.stores.admin.messages import StoredMessage
from postroad.stores.admin.pattern_state import OpenState

_REF = re.compile(r"@[0-9a-f]{8}\.(\d{1,9})/(.+)", re.DOTALL)
_NOUNS = {"group": "group", "gap": "gap", "instance": "process", "workflow": "workflow"}


class Target:
    """No worker can claim its key until the transaction ends, but one may be running it already."""

    def __init__(self, context: ActionContext, ref: str, *labels: str) -> None:
        self.context, self.tx = context, context.tx
        self.state = state = _find(context, ref, labels)
        self.subscription = context.directory.by_id[state.subscription]
        self.key = state.key
        self.name = f"the {_NOUNS[state.label]} {state.key!r}"
        self.is_running = not self.tx.pattern_state.lock_key(state.subscription, state.key)
        if (value := self.tx.pattern_state.value(state)) is None:
            raise NotFound(f"{self.name} has just ended, so nothing was changed")
        self.record: Record = read_record(state, value)
        if _REF.fullmatch(ref) and ref != ref_of(state, self.record):
            raise NotFound(f"{self.name} is no longer the one that was shown, so nothing was changed")

    def audit(self, verb: str, messages: list[int], detail: str = "") -> None:
        touched = [(number, self.subscription.id) for number in messages]
        self.context.record(verb, f"{detail}{self.name}", touched)

    def require_unblocked(self, remedy: str = "retry or discard that first") -> str:
        """Refuse if a dead letter blocks the key. Returns a sentence on anything else that is in the way."""
        id = self.subscription.id
        if any(each.subscription == id for each in self.tx.subscriptions.detours()):
            raise Refused(
                f"this could overtake what is in the detour of {self.subscription.name}: end that first"
            )
        for each in self.tx.queues.deliveries(self.tx.queues.blocking(id, self.key, 10)):
            ref = dead_letter_ref(each.message, id)
            if each.subscription == id and each.state == "dead":
                raise Refused(f"the dead letter {ref} blocks {self.name}: {remedy}")
            if each.subscription == id and each.state in ("waiting", "retrying"):
                return f" That is queued behind {ref}, which is {each.state}."
        return self.context.obstacle(id)

    @property
    def latest_input(self) -> int:
        """The message that it took last, or for a gap the one that started its timer. 0 if not known."""
        if isinstance(self.record, InstanceState | WorkflowState):
            return self.record.provenance.latest[-1].number if self.record.provenance.latest else 0
        return (self._timer and self._timer.cause) or 0

    @cached_property
    def _timer(self) -> StoredMessage | None:
        ids = [self.record.timer] if isinstance(self.record, GapState) and self.record.timer else []
        timers = self.tx.pattern_state.sent_by(self.subscription.id, ids)
        return self.tx.messages.get(timers[0].number) if timers else None

    @cached_property
    def _origin(self) -> Outgoing | StoredMessage | None:
        """A message with the conversation, tenant and headers that the pattern's own messages have."""
        parts = self.tx.pattern_state.named_parts(self.subscription.id, self.key, [CANCEL_NOTICE])
        if (notice := parts.get(CANCEL_NOTICE, IGNORES_CANCEL)) != IGNORES_CANCEL:
            return msgspec.json.decode(notice.removeprefix(CANCELLED_MARK), type=Outgoing)
        return self._timer or self.tx.messages.get(self.latest_input)

    def _headers(self, names: Iterable[str]) -> Headers:
        origin = self._origin
        if origin is None:
            return {}
        headers = limits.decode_headers(origin.headers) if isinstance(origin, Outgoing) else origin.headers
        return {name: headers[name] for name in names if name in headers}

    @cached_property
    def cause(self) -> Delivery:
        """What an action's messages follow from, so that a trace of the pattern's input shows them."""
        origin, input = self._origin, self.tx.messages.get(self.latest_input)
        return Delivery.partial(
            message=input and input.number,
            id=input and input.id,
            correlation_id=origin and (origin.correlation_id or origin.id),
            tenant=origin and origin.tenant,
            encoded_headers=limits.encode_headers(self._headers(INHERITED_HEADERS)),
        )

    def send(self, messages: list[Outgoing]) -> None:
        """The application's code may rely on the headers that its bus passes on."""
        for each in messages:
            add_default_headers(each, self._headers(self.subscription.declaration.propagate))
        for chunk in chunked(messages):
            self.tx.send(chunk)


def _find(context: ActionContext, ref: str, labels: tuple[str, ...]) -> OpenState:
    named = _REF.fullmatch(ref)
    ids = (
        [id for id in context.directory.by_id if not named or id == int(named[1])] if is_storable(ref) else []
    )
    states = [
        each for id in ids for each in context.tx.pattern_state.open_with_key(id, named[2] if named else ref)
    ]
    found = [each for each in states if each.label in labels]
    if len(found) > 1:
        refs = ", ".join(
            f"{ref_of(each, read_record(each, value))} ({context.directory.name(each.subscription)})"
            for each in found
            if (value := context.tx.pattern_state.value(each))
        )
        raise Refused(f"several are open under the key {ref!r}: give one of {refs}")
    if not found:
        nouns = " or ".join(_NOUNS[label] for label in labels)
        raise NotFound(f"no {nouns} is open as {ref!r}, so nothing was changed: it may have just ended")
    return found[0]
