"""The project's own tests of its tasks."""

import sys
from datetime import timedelta
from unittest import mock

from django.db import transaction
from django.tasks import TaskResultStatus, default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase, override_settings
from django.utils import timezone

from library import tasks
from library.models import note, notes
from postroad import StoreUnavailable
from postroad.django import bus
from postroad.django.tasks.messages import Call
from postroad.operations import Operations, Selection
from postroad.testing import Harness

READY, FAILED, SUCCESSFUL = TaskResultStatus.READY, TaskResultStatus.FAILED, TaskResultStatus.SUCCESSFUL
BACKEND = "postroad.django.tasks.Backend"


def refreshed(result):
    result.refresh()
    return result


class WithoutHarness(TestCase):
    def test_a_result_exists_in_its_transaction_and_goes_with_it(self):
        with transaction.atomic():
            result = tasks.echo.enqueue(1)
            self.assertEqual(refreshed(result).status, READY)
            transaction.set_rollback(True)
        self.assertRaises(TaskResultDoesNotExist, result.refresh)

    async def test_async_views_enqueue(self):
        result = await tasks.echo.aenqueue(1)
        self.assertEqual((await tasks.echo.aget_result(result.id)).args, [1])

    def test_unknown_ids(self):
        for id in ("", "\0", "%", 7, "0e0e0e0e-0e0e-4e0e-8e0e-0e0e0e0e0e0e"):
            self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, id)
        self.assertRaises(TaskResultMismatch, tasks.mail.get_result, tasks.echo.enqueue().id)

    def test_what_no_worker_could_run_is_refused(self):
        self.assertRaises(InvalidTask, task(tasks.not_a_task).enqueue)
        self.assertRaises(TypeError, tasks.echo.enqueue, object())

    def test_a_cancelled_task_has_failed(self):
        result = tasks.echo.enqueue()
        self.assertEqual(bus.cancel(result.id), 1)
        self.assertEqual((refreshed(result).status, result.attempts), (FAILED, 0))
        self.assertIn("cancelled", result.errors[0].traceback)


class Handled(TestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(bus, raise_errors=False))

    def test_a_success(self):
        result = tasks.echo.using(priority=3).enqueue((1, "é\0"), a={1: None})
        self.harness.drain()
        found = tasks.echo.get_result(result.id)
        self.assertEqual(found.return_value, [[[1, "é\0"]], {"a": {"1": None}}])
        self.assertEqual((found.task, found.args, found.kwargs), (result.task, result.args, result.kwargs))
        self.assertEqual((found.attempts, found.errors), (1, []))
        self.assertEqual({found.enqueued_at, found.started_at, found.finished_at}, {self.harness.now})

    def test_an_async_task(self):
        note("a")
        result = tasks.count.enqueue()
        self.harness.drain()
        self.assertEqual(refreshed(result).return_value, 1)

    def test_a_failure_keeps_what_it_committed_and_runs_again_only_for_an_operator(self):
        result = tasks.fail.enqueue()
        self.harness.advance(days=1)
        self.assertEqual(notes(), ["before the failure", "echo ('from a failure',)"])
        [error] = refreshed(result).errors
        self.assertEqual((result.status, result.attempts, error.exception_class), (FAILED, 1, KeyError))
        self.assertIn('raise KeyError("boom")', error.traceback)
        Operations(bus.store, "test").mending.retry(Selection(ids=[result.id]))
        self.assertEqual((refreshed(result).status, result.finished_at), (READY, None))
        self.harness.drain()
        self.assertEqual((refreshed(result).status, result.attempts, len(result.errors)), (FAILED, 2, 2))

    def test_retries_where_they_are_asked_for(self):
        patient = tasks.succeed_at.using(backend="patient", queue_name="any name")
        third, fourth = patient.enqueue(3), patient.enqueue(4)
        self.harness.drain()
        self.assertEqual((refreshed(third).status, len(third.errors)), (READY, 1))
        self.harness.advance(minutes=1)
        self.assertEqual(refreshed(third).return_value, [third.id, "RUNNING"])
        self.assertLess(third.started_at, third.last_attempted_at)
        self.assertEqual((refreshed(fourth).status, fourth.attempts, len(fourth.errors)), (FAILED, 3, 3))

    def test_a_value_that_is_not_json_is_a_failure(self):
        result = tasks.unserializable.enqueue()
        self.harness.drain()
        self.assertEqual(refreshed(result).errors[0].exception_class, TypeError)

    def test_an_outage_of_the_store_costs_no_attempt_and_no_result(self):
        result = tasks.echo.enqueue()
        outage = StoreUnavailable("down")
        # The start fails once. Then it is stored, and the success fails.
        with mock.patch.object(bus.sender, "_commit", wraps=bus.sender._commit) as commit:
            commit.side_effect = [outage, mock.DEFAULT, outage]
            self.harness.advance(5)
        self.assertEqual((refreshed(result).status, result.attempts, notes()), (SUCCESSFUL, 1, ["echo ()"]))

    def test_priorities(self):
        for priority in (0, -100, 100):
            tasks.echo.using(priority=priority).enqueue(priority)
        self.harness.drain()
        self.assertEqual(notes(), ["echo (100,)", "echo (0,)", "echo (-100,)"])

    def test_a_result_is_kept_for_the_retention_after_a_long_delay(self):
        result = tasks.echo.using(run_after=self.harness.now + timedelta(days=30)).enqueue()
        for days, status in (29, READY), (2, SUCCESSFUL):
            self.harness.advance(days=days)
            list(bus.store.pruning.prune())
            self.assertEqual(refreshed(result).status, status)
        self.harness.advance(days=7)
        list(bus.store.pruning.prune())
        self.assertRaises(TaskResultDoesNotExist, result.refresh)

    @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    def test_local_times(self):
        due = timezone.make_naive(self.harness.now) + timedelta(hours=1)
        result = tasks.echo.using(run_after=due).enqueue()
        self.harness.advance(hours=2)
        self.assertEqual(refreshed(result).started_at, due)

    @override_settings(
        TASKS={"default": {"BACKEND": BACKEND}, "fair": {"BACKEND": BACKEND, "OPTIONS": {"TENANT_RATE": 1}}}
    )
    def test_each_tenant_has_its_own_limit(self):
        with Harness(bus) as harness:
            bus.on_send(lambda _: {"postroadtenant": tenant})
            for tenant in ("acme", "acme", "acme", "tiny"):
                tasks.echo.using(backend="fair").enqueue(tenant)
            harness.drain()
        self.assertEqual(sorted(notes()), ["echo ('acme',)", "echo ('tiny',)"])

    def test_signals(self):
        seen = []

        def receive(sender, task_result, **_):
            seen.append((sender, task_result.status))

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(receive)
        for each in (tasks.mail, tasks.unserializable):
            each.enqueue()
            self.harness.drain()
        statuses = ["READY", "RUNNING", "SUCCESSFUL", "READY", "RUNNING", "FAILED"]
        self.assertEqual(seen, [(type(tasks.mail.get_backend()), status) for status in statuses])

    def test_a_message_can_run_nothing_but_a_task(self):
        paths = [
            "library.tasks.not_a_task",
            "library.gone.task",
            "tabnanny.check",
            "",
            "..",
            "os.getpid",
        ]
        for path in paths:
            bus.send(Call(path, [], {}, "default", "default", 0, None), to="library.tasks.default")
        self.harness.drain()
        self.assertEqual([each.reason for each in self.harness.dead], ["invalid"] * len(paths))
        self.assertEqual(notes(), [])
        self.assertNotIn("tabnanny", sys.modules)
