"""Runs a dead letter's handler as a worker would, and then rolls back instead of settling."""

import dataclasses
from typing import Literal

import msgspec

from postroad.core.messages.delivery import Delivery
from postroad.core.messages.hidden_errors import Sealed
from postroad.core.messages.ids import new_worker_id
from postroad.core.runs.settlement import Settlement
from postroad.drivers.protocol import Connection
from postroad.operations.access import Access
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead.editing import Editor
from postroad.operations.errors import Refused
from postroad.operations.reports.masking import Body, Masks
from postroad.stores.admin.dead_letters import StoredLetter
from postroad.stores.admin.messages import StoredMessage
from postroad.worker.application import Application
from postroad.worker.executor import Executor
from postroad.worker.runtime import Runtime

WARNING = (
    "The handler really runs. Its writes through `db` and its messages are rolled back, "
    "but its outside calls, such as HTTP and email, are real."
)


class WouldSend(msgspec.Struct):
    """A message that the handler sent in a dry run.

    Attributes:
        channel: Where it would go.
        type: Its type's name.
        key: Its ordering key.
        delay: How many seconds it would be delayed.
        body: Its body, with sensitive fields masked.
        tenant: Its tenant.
        priority: Its priority.
    """

    channel: str
    type: str
    key: str | None
    delay: float | None
    body: Body
    tenant: str | None = None
    priority: int = 0


class DryRun(msgspec.Struct):
    """The result of a dry run.

    Attributes:
        outcome: `handled`, `filtered`, `waiting` or `failed`.
        sent: The messages that would have been sent.
        error: The error, or what the message would wait for. A sensitive message's has no text.
        traceback: The error's traceback.
    """

    outcome: Literal["handled", "filtered", "waiting", "failed"]
    sent: list[WouldSend]
    error: str | None = None
    traceback: str | None = None


class _Unregistered(Application):
    """The code in a dry run may not be deployed yet, so it must not register or change any route."""

    def register(self, *, runs_handlers: bool, tx: Connection | None = None) -> dict[str, int]:
        self.store.migrate()
        return {each.name: each.id for each in self.store.registry.subscriptions(self.name)}


def dry_run(access: Access, app: Application, letter: StoredLetter, body: bytes | None) -> DryRun:
    with access.transaction() as tx:
        editor = Editor(tx)
        bus, name = editor.directory.bus(letter.subscription), editor.directory.name(letter.subscription)
        subscriptions = [each for each in app.subscriptions if (app.name, each.name) == (bus, name)]
        if not subscriptions or app.store.address != access.store.address:
            raise Refused(f"the letter belongs to {bus}/{name}: give the application that has that handler")
        if subscriptions[0].pattern == "relay":
            raise Refused("the letter was on its way to a broker, so there is no handler to run: retry it")
        message = editor.message(letter.message)
        subscriptions[0].learn_sensitivity(tx.messages.sensitive_fields())
        delivery = _first_attempt(letter, message, tx.now())
        if body is not None:
            delivery.body = editor.unmasked(body, message)
        LetterAction(access.operator, "dry run", message.id).record(tx, letter.subscription, [letter.message])

    fields = {field.name: getattr(app, field.name) for field in dataclasses.fields(app)}
    fields.update(subscriptions=subscriptions)
    with Runtime(_Unregistered(**fields), new_worker_id()) as runtime:
        settlement = _run(runtime, delivery)
        # A pattern's first run may only work out the message's key and queue it again.
        if [transition.state for transition in settlement.transitions] == ["ready"]:
            delivery.key = settlement.transitions[0].key
            settlement = _run(runtime, delivery)
    with access.reader() as reader:
        masks = Masks(reader)
        masks.add_declared_types()
        return _report(masks, settlement)


def _first_attempt(letter: StoredLetter, message: StoredMessage, now: float) -> Delivery:
    """The letter as a worker would claim it after a retry."""
    return msgspec.structs.replace(
        message.as_delivery(), position=letter.position, claim=1, key=letter.key, claimed_at=now
    )


def _run(runtime: Runtime, delivery: Delivery) -> Settlement:
    [runner] = runtime.runners
    settlements: list[Settlement] = []
    executor = Executor(runtime, runner, [delivery], lambda _, each: settlements.append(each), commits=False)
    runtime.complete(runner, executor.run())
    return settlements[-1]


def _report(masks: Masks, settlement: Settlement) -> DryRun:
    sent = [
        WouldSend(
            each.channel,
            each.type,
            each.key,
            each.delay,
            masks.body(each.body, each.content_type, each.type, each.channel),
            each.tenant,
            each.priority,
        )
        for each in settlement.outgoing
    ]
    if not settlement.transitions:
        return DryRun("handled" if settlement.statistics.handled else "filtered", sent)
    [transition] = settlement.transitions
    if transition.wait:
        return DryRun("waiting", sent, str(transition.wait))
    if transition.error is None and not transition.interruptions:
        return DryRun("waiting", sent, "the end of its snooze")
    traceback = sealed.shown if (sealed := Sealed.decode(transition.traceback)) else transition.traceback
    return DryRun("failed", sent, transition.error or "the database interrupted it", traceback or None)
