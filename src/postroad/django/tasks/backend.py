"""The backend that the `TASKS` setting names."""

from __future__ import annotations

import json
import threading
import uuid
from typing import Any

from django.apps import apps
from django.core.checks import Error
from django.core.exceptions import ImproperlyConfigured
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, Task, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from django.utils import timezone
from django.utils.json import normalize_json

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.retry import Retry
from postroad.core.messages.topics import check_channel
from postroad.core.runs.context import Context
from postroad.django import bus
from postroad.django.settings import keywords
from postroad.django.tasks.finding import find_task
from postroad.django.tasks.messages import Call
from postroad.django.tasks.results import SUBSCRIPTIONS, History, new_result
from postroad.django.tasks.running import run_task

_OPTIONS = ("ATTEMPTS", "TIMEOUT", "CONCURRENCY", "RATE", "TENANT_CONCURRENCY", "TENANT_RATE")

_subscribing = threading.Lock()  # Django makes a backend for each thread.


class Backend(BaseTaskBackend):
    """Each queue is a subscription of the project's bus, such as `tasks.default`."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        setting = f"TASKS[{alias!r}]"
        if isinstance(params.get("QUEUES"), str):
            raise ImproperlyConfigured(f"{setting}['QUEUES'] must be a list of names")
        options = keywords(f"{setting}['OPTIONS']", self.options, _OPTIONS)
        options.setdefault("timeout", None)
        try:
            retry = Retry(options.pop("attempts", 1))
            with _subscribing:
                for name in sorted(
                    set(map(self._subscription, self.queues or [""])) - bus.subscriptions.keys()
                ):
                    self._subscribe(name, retry, options)
        except (DeclarationError, InvalidMessage) as error:
            raise ImproperlyConfigured(f"in {setting}, {error}") from None

    def _subscription(self, queue: str) -> str:
        """Where `QUEUES` is empty, Django allows any name, and all of them share one subscription."""
        alias = [] if self.alias == DEFAULT_TASK_BACKEND_ALIAS else [self.alias]
        return ".".join([SUBSCRIPTIONS, *alias, *([queue] if self.queues else [])])

    def _subscribe(self, name: str, retry: Retry, options: dict[str, Any]) -> None:
        def run(call: Call, ctx: Context) -> None:
            run_task(type(self), retry.attempts, call, ctx)

        bus.handler(run, name=name, on=_channel(name), retry=retry, **options)

    def enqueue(self, task: Task[Any, Any], args: Any, kwargs: dict[str, Any]) -> TaskResult[Any, Any]:
        self.validate_task(task)
        find_task(task.module_path)
        run_after = task.run_after
        if run_after and timezone.is_naive(run_after):
            run_after = timezone.make_aware(run_after)
        # JSON turns a dict's keys into strings, and the result shows what the task will really get.
        args, kwargs = json.loads(json.dumps(normalize_json([args, kwargs])))
        call = Call(
            task.module_path, args, kwargs, self.alias, task.queue_name, int(task.priority), run_after
        )
        id = bus.send(
            call,
            id=str(uuid.uuid4()),  # A result's id often goes to a browser, so it must not be guessable.
            to=_channel(self._subscription(task.queue_name)),
            at=run_after,
            priority=call.priority,
        )
        result = new_result(task, id, call, timezone.now())
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> TaskResult[..., Any]:
        try:
            id = str(uuid.UUID(str(result_id)))
        except ValueError:
            raise TaskResultDoesNotExist(result_id) from None
        return History(id).result()

    def check(self, **_: Any) -> list[Error]:
        if apps.is_installed("postroad.django"):
            return []
        hint = 'Add "postroad.django" to INSTALLED_APPS.'
        return [Error(f"The task backend {self.alias!r} needs Postroad's app.", hint, id="postroad.E003")]


def _channel(subscription: str) -> str:
    return check_channel(f"{bus.name}.{subscription}")
