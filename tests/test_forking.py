"""What the tests rely on in the processes that `tests.support.forking` starts."""

import os
import select
import subprocess
import sys

import pytest

from tests.support import forking

pytestmark = pytest.mark.skipif(not forking.is_enabled(), reason="processes are not forked")

STARTS_A_SERVICE = """
import subprocess, sys
from tests.support import forking

forking.Client().install()
command = [sys.executable, "-m", "postroad", "run", "tests.support.shop_app:bus"]
subprocess.Popen(command, stderr=sys.stdout, start_new_session=True).wait()
"""


def test_a_service_and_its_worker_end_when_pytest_is_killed(sqlite_url):
    options = {"cwd": forking.CHECKOUT, "env": os.environ | {"POSTROAD_STORE": sqlite_url}, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", STARTS_A_SERVICE], stdout=subprocess.PIPE, **options) as run:
        try:
            assert any(b"is ready" in line for line in run.stdout)
        finally:
            run.kill()
        # The pipe closes only once every process that writes to it has ended.
        while True:
            assert select.select([run.stdout], [], [], 60)[0]
            if not run.stdout.read(4096):
                break
