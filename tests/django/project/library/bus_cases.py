"""The project's own tests, as its authors would write them."""

from contextlib import suppress

from asgiref.sync import async_to_sync, sync_to_async
from django.db import DatabaseError, connection, transaction
from django.test import TestCase, TransactionTestCase

from library.handlers import PassOn, RunSql, Write, WriteAsync, WriteMany, answers, run_sql
from library.models import note, notes
from postroad.django import bus
from postroad.testing import Harness


class WithoutHarness:
    def test_a_view_sends(self):
        for kind in ("sync", "async"):
            self.assertEqual(bus.cancel(self.client.get(f"/{kind}/a").content.decode()), 1)

    def test_a_view_that_rolls_back_sends_nothing(self):
        self.assertEqual(bus.cancel(self.client.get("/sync/undone").content.decode()), 0)

    def test_sending_adds_no_commit_hook(self):
        with transaction.atomic():
            bus.send(Write("a"))
            self.assertEqual(connection.run_on_commit, [])


class WithHarness:
    def setUp(self):
        self.harness = self.enterContext(Harness(bus))

    def test_views_reach_handlers(self):
        for path in ("/sync/a", "/sync/undone", "/async/b"):
            self.client.get(path)
        self.harness.drain()
        self.assertEqual(notes(), ["view a", "a", "b"])

    async def test_an_async_test(self):
        await self.async_client.get("/async/a")
        await sync_to_async(self.harness.drain)()
        self.assertEqual(await sync_to_async(notes)(), ["a"])

    def test_every_way_to_send_or_cancel_joins_the_innermost_block(self):
        kept = bus.send(Write("kept"))
        with transaction.atomic():
            bus.send(Write("outer"))
            with suppress(KeyError), transaction.atomic():
                bus.send(Write("a"))
                bus.send(Write("b"), tx=connection)
                bus.send_many([Write("c")])
                async_to_sync(bus.asend)(Write("d"))
                async_to_sync(bus.asend_many)([Write("e")])
                self.assertEqual(async_to_sync(bus.acancel)(kept), 1)
                raise KeyError
            self.assertEqual(bus.cancel(bus.send(Write("cancelled"))), 1)
        self.harness.drain()
        self.assertEqual(notes(), ["kept", "outer"])

    def test_a_failed_handler_leaves_nothing(self):
        self.harness.raise_errors = False
        for cls in (Write, WriteMany):
            bus.send_many([cls("a"), cls("fail"), cls("b")])
            self.harness.drain()
        self.assertEqual(notes(), ["a", "b", "a", "b"])
        self.assertEqual([each.message for each in self.harness.dead], [Write("fail"), WriteMany("fail")])

    def test_a_handlers_sends_follow_its_savepoints(self):
        bus.send(PassOn())
        self.harness.drain()
        self.assertEqual(notes(), ["passed on"])

    def test_an_async_handler_sees_the_tests_rows(self):
        note("first")
        bus.send(WriteAsync("second"))
        self.harness.drain()
        self.assertEqual(notes(), ["first", "second after 1", "from async"])

    def test_a_database_error_ends_with_its_run(self):
        self.harness.raise_errors = False
        for channel in ("run_sql", "run_sql_with_db", "run_sql_in_hook"):
            bus.send(RunSql(["select * from missing"]), to=f"library.{channel}")
        with self.assertLogs("postroad"):
            self.harness.drain()
        self.assertEqual(["missing" in each.error for each in self.harness.dead], [True, True])
        self.assertEqual(notes(), ["before the hook"])

    def test_a_hooks_error_fails_the_test(self):
        bus.send(RunSql(["select * from missing"]), to="library.run_sql_in_hook")
        with self.assertLogs("postroad"), self.assertRaisesMessage(DatabaseError, "missing"):
            self.harness.drain()

    def test_settings_pass_neither_between_runs_nor_to_or_from_the_test(self):
        if connection.vendor != "postgresql":
            return
        look = "select coalesce(current_setting('app.tenant', true), ''), current_setting('lock_timeout')"
        connection.cursor().execute("select set_config(%s, %s, false)", ["app.tenant", "the test's"])
        self.addCleanup(run_sql, RunSql(["reset app.tenant"]))
        for channel in ("run_sql", "run_sql_with_db", "run_sql_in_hook"):
            answers.clear()
            for statements in ([look, "set app.tenant = 'a'; SET LOCAL lock_timeout = 7"], [look]):
                bus.send(RunSql(statements), to=f"library.{channel}")
                self.harness.drain()
            run_sql(RunSql([look]))
            self.assertEqual(answers, ["", "0", "", "0", "the test's", "0"])


class Plain(WithoutHarness, TestCase):
    pass


class PlainWithCommits(WithoutHarness, TransactionTestCase):
    pass


class Handled(WithHarness, TestCase):
    def test_only_the_handlers_own_hooks_run(self):
        with self.captureOnCommitCallbacks() as callbacks:
            transaction.on_commit(lambda: note("the test's hook"))
            bus.send(Write("hook"))
            self.harness.drain()
        self.assertEqual((notes(), len(callbacks)), (["hook", "the handler's hook"], 1))


class HandledWithCommits(WithHarness, TransactionTestCase):
    pass
