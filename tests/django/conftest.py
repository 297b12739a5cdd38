"""Django is configured once per process, so the project in `project/` runs in processes of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.support.project import CHECKOUT

MANAGE = Path(__file__).parent / "project" / "manage.py"


class Site:
    def __init__(self, folder, database):
        self.folder = folder
        self.database = database
        self.settings = {}

    def manage(self, *arguments, succeeds=True):
        """Run `manage.py` in another folder than its own, and return all that it printed."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("POSTROAD_")}
        env |= {"DATABASE": json.dumps(self.database), "SETTINGS": json.dumps(self.settings)}
        env["PYTHONPATH"] = str(CHECKOUT)
        log = self.folder / "log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, MANAGE, *arguments],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            process.wait(150)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert (process.wait() == 0) == succeeds, log.read_text()[-8000:]
        return log.read_text()

    def play(self, scenario):
        self.manage("migrate", "--run-syncdb")
        self.manage("shell", "-c", f"from library.scenarios import {scenario}; {scenario}()")


@pytest.fixture
def sqlite_site(tmp_path):
    test = {"NAME": "test.db"}
    return Site(tmp_path, {"ENGINE": "django.db.backends.sqlite3", "NAME": "library.db", "TEST": test})


@pytest.fixture
def memory_site(sqlite_site):
    del sqlite_site.database["TEST"]
    return sqlite_site


@pytest.fixture
def postgres_site(tmp_path, postgres_url):
    given = conninfo_to_dict(postgres_url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": given.pop("dbname")}
    return Site(tmp_path, database | {name.upper(): value for name, value in given.items()})


@pytest.fixture(params=["sqlite", "postgres"])
def site(request):
    return request.getfixturevalue(f"{request.param}_site")
