"""Migrates a store again and again, and is killed one statement later each time, until it gets through."""

import itertools
import os
import signal
import sys

from postroad.drivers.dbapi import DbapiConnection
from postroad.drivers.psycopg import OwnConnection
from postroad.stores.postgres import migrator
from postroad.stores.sqlite import store
from tests.stores.upgrade.app import bus
from tests.stores.upgrade.support import contents, stored_format

URL = os.environ["POSTROAD_STORE"]


def die_after(statements):
    count = itertools.count(1)

    def counted(execute):
        def run(*arguments, **options):
            result = execute(*arguments, **options)
            if next(count) == statements:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return run

    for cls in (DbapiConnection, OwnConnection):
        cls.execute = counted(cls.execute)


if __name__ == "__main__":
    store.DRAIN_TIMEOUT = migrator.DRAIN_TIMEOUT = 0  # the worker is known to be dead
    before = contents(URL)
    for statements in itertools.count(1):
        if not (pid := os.fork()):
            die_after(statements)
            bus.store.migrate()
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, -signal.SIGKILL)
        if stored_format(URL) == 2:
            print(statements - 1)
            sys.exit()
        assert contents(URL) == before, f"changed by a kill after statement {statements}"
