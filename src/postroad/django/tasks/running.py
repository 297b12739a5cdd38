"""Runs a task as Django would run a view: in autocommit, with whatever it sends stored at once."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

from django.tasks import TaskContext, TaskResult, TaskResultStatus
from django.tasks.exceptions import InvalidTask
from django.tasks.signals import task_finished, task_started
from django.utils.json import normalize_json

from postroad.core.errors import StoreUnavailable
from postroad.core.limits import storable
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import prepare
from postroad.core.runs.context import Context
from postroad.core.runs.signals import Reject, Snooze, Wait
from postroad.core.runs.unit_of_work import current_work, sends_at_once
from postroad.django import bus
from postroad.django.tasks.messages import Call, Failed, Started, Succeeded
from postroad.django.tasks.results import History, apply, django_time, update
from postroad.telemetry.logs import report_transient_error
from postroad.worker.tracebacks import traceback_of

_OUTAGE_PAUSE = 1.0  # seconds


def run_task(backend: type, attempts: int, call: Call, ctx: Context) -> None:
    sends_at_once.set(True)  # The run has a context of its own, so this ends with it.
    try:
        if (result := _start(attempts, ctx)) is None:
            return
    except StoreUnavailable as error:  # The task has not begun, so this must not cost its only attempt.
        report_transient_error(error)
        raise Snooze(_OUTAGE_PAUSE) from None
    task_started.send_robust(backend, task_result=result)
    try:
        context: list[Any] = [TaskContext(task_result=result)] if result.task.takes_context else []
        value = json.dumps(normalize_json(result.task.call(*context, *result.args, **result.kwargs)))
        _record(result, Succeeded(call, ctx.envelope.accepted_at or ctx.now, value), ctx)
    except (Snooze, Wait):
        raise
    except BaseException as error:
        name = f"{type(error).__module__}.{type(error).__qualname__}"
        _record(result, Failed(name, storable(traceback_of(error))), ctx)
        if ctx.attempt >= attempts or isinstance(error, Reject):
            update(result, status=TaskResultStatus.FAILED, finished_at=django_time(ctx.now))
            task_finished.send_robust(backend, task_result=result)
        raise
    task_finished.send_robust(backend, task_result=result)


def _start(attempts: int, ctx: Context) -> TaskResult[..., Any] | None:
    """A task that has ended does not run again, even if its worker died before settling the message."""
    history = History(ctx.id)
    if history.of_type(Succeeded):
        return None
    failures = history.of_type(Failed)
    if len(failures) >= attempts and not (history.delivery and history.delivery.is_revived):
        raise Reject(failures[-1].traceback.strip().rpartition("\n")[2])
    try:
        result = history.result()
    except InvalidTask as error:
        raise Reject(str(error), invalid=True) from None
    _record(result, Started(f"{socket.gethostname()}:{os.getpid()}"), ctx)
    update(result, status=TaskResultStatus.RUNNING)
    return result


def _record(result: TaskResult[..., Any], record: Started | Failed | Succeeded, ctx: Context) -> None:
    work = current_work.get()
    assert work
    outgoing = prepare(record, bus.name, {"id": f"{ctx.id}:{new_id()}"}, work.delivery)
    outgoing.local = True  # Results and tracebacks are not for a broker.
    try:
        bus.sender.append([outgoing])
    except StoreUnavailable:
        if isinstance(record, Started):
            raise
        # A success is stored with the acknowledgement instead. A failure's text is in its dead letter.
        work.add(outgoing)
    apply(result, record, django_time(ctx.now))
