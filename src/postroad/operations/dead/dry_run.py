"""Runs a dead letter's handler as a worker would, and then rolls back instead of settling."""

import dataclasses
from typing import Any, Literal

import msgspec

from postroad.core.messages.ids import new_worker_id
from postroad.core.runs.delivery import Delivery
from postroad.core.runs.settlement import Settlement
from postroad.drivers.protocol import Connection
from postroad.operations.access import Access, Refused, now
from postroad.operations.controls.actions import Recording
from postroad.operations.dead.editing import Editor
from postroad.operations.dead.selection import Row
from postroad.operations.reports.masking import Body, Masks
from postroad.stores.sql import Queries
from postroad.worker.application import Application
from postroad.worker.executor import Executor
from postroad.worker.runtime import Runtime

QUERIES = Queries(__file__)

WARNING = (
    "The handler really runs. Its writes through `db` and its messages are rolled back, "
    "but its outside calls, such as HTTP and email, are real."
)


class WouldSend(msgspec.Struct):
    channel: str
    type: str
    key: str | None
    delay: float | None
    body: Body


class DryRun(msgspec.Struct):
    outcome: Literal["handled", "filtered", "waiting", "failed"]
    sent: list[WouldSend]
    error: str | None = None  # or what it would wait for
    traceback: str | None = None


class _Unregistered(Application):
    """The code under trial may not be deployed yet, so it must not change any route."""

    def register(self, *, in_charge: bool, tx: Connection | None = None) -> dict[str, int]:
        self.store.migrate()
        return {each.name: each.id for each in self.store.registry.subscriptions(self.name)}


def dry_run(access: Access, app: Application, row: Row, body: bytes | None) -> DryRun:
    with access.writing() as sql:
        editor = Editor(access, sql)
        bus, name = editor.log.directory.bus(row.subscription), editor.log.directory.name(row.subscription)
        subscriptions = [each for each in app.subscriptions if (app.name, each.name) == (bus, name)]
        if not subscriptions or app.store.address != access.store.address:
            raise Refused(f"the letter belongs to {bus}/{name}: give the application that has that handler")
        # As claimed for a first attempt, by the token 1.
        claimed: list[Any] = [row.position, row.message, 1, row.key, 0, 0, 0, 0, None, None, None, now(sql)]
        delivery = Delivery(*claimed, *sql(QUERIES.delivery, seq=row.message)[0])
        if body is not None:
            delivery.body = editor.unmasked(body, editor.stored(row.message))
        Recording(access.operator, "dry run", delivery.id).touch(sql, row.subscription, [row.message])

    fields = {field.name: getattr(app, field.name) for field in dataclasses.fields(app)}
    fields.update(subscriptions=subscriptions)
    with Runtime(_Unregistered(**fields), new_worker_id()) as runtime:
        settlement = _run(runtime, delivery)
        if [transition.state for transition in settlement.transitions] == [
            "ready"
        ]:  # a pattern has sorted it
            delivery.key = settlement.transitions[0].key
            settlement = _run(runtime, delivery)
    with access.reading() as sql:
        return _report(Masks(sql), settlement)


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
    return DryRun("failed", sent, transition.error or "the database interrupted it", transition.traceback)
