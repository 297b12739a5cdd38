import asyncio
import os
import signal

from django.db import transaction
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_finished

from library.models import Note, note
from tests.support.markers import block_until, first_time


@task
def echo(*arguments, **named):
    note(f"echo {arguments}")
    return [arguments, named]


@task(queue_name="mail")
def mail():
    note("mail")


@task
async def count():
    await asyncio.sleep(0)
    return await Note.objects.acount()


@task
def fail():
    with transaction.atomic(durable=True):
        note("before the failure")
    echo.enqueue("from a failure")
    raise KeyError("boom")


@task(takes_context=True)
def succeed_at(context, attempt):
    if context.attempt < attempt:
        raise ConnectionError(f"attempt {context.attempt}")
    return [context.task_result.id, context.task_result.status]


@task
def unserializable():
    return object()


@task
def block():
    block_until("go")


@task
def die_once():
    if first_time("died"):
        os.kill(os.getpid(), signal.SIGKILL)


@task
def end_then_die(fails):
    note(f"ran {fails}")
    if fails:
        raise KeyError("boom")


@receiver(task_finished)
def die_before_settling(task_result, **_):
    if task_result.task.func is end_then_die.func:
        os.kill(os.getpid(), signal.SIGKILL)


def not_a_task():
    note("not a task")
