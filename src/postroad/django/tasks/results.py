"""Works a task's result out from its call, its records and its place in the queue."""

from __future__ import annotations

import json
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from django.conf import settings
from django.tasks import Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone

from postroad.core.coroutines import run_now
from postroad.core.messages.types import message_type
from postroad.django import bus
from postroad.django.database import open_transaction
from postroad.django.tasks.finding import find_task
from postroad.django.tasks.messages import Call, Failed, Started, Succeeded
from postroad.drivers.django import adapt
from postroad.stores.log.history import Entry, history

Record = TypeVar("Record")

SUBSCRIPTIONS = "tasks"  # the first word of their names

_NOT_THE_TASKS_OWN = "postroad.PostroadError"


def django_time(when: float | datetime) -> datetime:
    moment = when if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)
    return moment if settings.USE_TZ else timezone.make_naive(moment)


def new_result(task: Task[..., Any], id: str, call: Call, enqueued_at: datetime) -> TaskResult[..., Any]:
    return TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=call.backend,
        errors=[],
        worker_ids=[],
    )


def update(result: TaskResult[..., Any], **changes: Any) -> None:
    """A result is frozen for applications. Django's own backends change it in this way."""
    for name, value in changes.items():
        object.__setattr__(result, name, value)


def apply(result: TaskResult[..., Any], record: Started | Failed | Succeeded, at: datetime) -> None:
    if isinstance(record, Started):
        result.worker_ids.append(record.worker)
        update(result, started_at=result.started_at or at, last_attempted_at=at)
    elif isinstance(record, Failed):
        result.errors.append(
            TaskError(exception_class_path=record.exception_class, traceback=record.traceback)
        )
    else:
        update(
            result, status=TaskResultStatus.SUCCESSFUL, finished_at=at, _return_value=json.loads(record.value)
        )


class History:
    """All that the store knows about one task. It includes what this thread's transaction has enqueued."""

    def __init__(self, id: str) -> None:
        self._id = id
        entries = [each for each in _read(id) if each.body]
        calls = [each for each in entries if each.type == message_type(Call).name]
        # A wire tap may have a delivery too. An operator's edit leaves a later copy of the call.
        self.delivery = next(filter(_is_queued, calls), None)
        self._calls = calls
        types = {each.name: each for each in map(message_type, (Started, Failed, Succeeded))}
        self.records = [
            (types[each.type].decode(bytes(each.body or b"")), each.accepted_at)
            for each in {each.number: each for each in entries}.values()
            if each.type in types
        ]

    def of_type(self, cls: type[Record]) -> list[Record]:
        return [record for record, _ in self.records if isinstance(record, cls)]

    def result(self) -> TaskResult[..., Any]:
        """Raises `TaskResultDoesNotExist`, or `InvalidTask` if the code no longer has the task."""
        enqueued_at: float | datetime
        if succeeded := self.of_type(Succeeded):
            call, enqueued_at = succeeded[0].call, succeeded[0].enqueued_at
        elif self._calls:
            call = message_type(Call).decode(bytes(self._calls[-1].body or b""))
            enqueued_at = self._calls[0].accepted_at
        else:
            raise TaskResultDoesNotExist(self._id)
        task = replace(
            find_task(call.task),
            backend=call.backend,
            queue_name=call.queue,
            priority=call.priority,
            run_after=call.run_after and django_time(call.run_after),
        )
        result = new_result(task, self._id, call, django_time(enqueued_at))
        for record, at in self.records:
            apply(result, record, django_time(at))
        if not succeeded:
            self._apply_delivery(result)
        return result

    def _apply_delivery(self, result: TaskResult[..., Any]) -> None:
        delivery = self.delivery
        if delivery and delivery.state != "dead":
            if delivery.is_claimed and result.worker_ids:
                update(result, status=TaskResultStatus.RUNNING)
            return
        last, last_at = self.records[-1] if self.records else (None, self._calls[-1].accepted_at)
        ended_at = (delivery or self._calls[-1]).ended_at or last_at
        update(result, status=TaskResultStatus.FAILED, finished_at=django_time(ended_at))
        if not isinstance(last, Failed):
            why = delivery.error if delivery else "the task was cancelled or discarded"
            result.errors.append(TaskError(exception_class_path=_NOT_THE_TASKS_OWN, traceback=why or ""))


def _is_queued(call: Entry) -> bool:
    return call.state is not None and (call.subscription or SUBSCRIPTIONS).partition(".")[0] == SUBSCRIPTIONS


def _read(id: str) -> list[Entry]:
    sender, db = bus.sender, open_transaction()
    tx = adapt(db) if db else None
    sender.register(tx)
    with nullcontext(tx) if tx else bus.store.own_transaction(writes=False) as connection:
        return run_now(history(connection, id))
