"""A user's project: a folder with an application in it, and real `postroad` processes."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

from tests.support import database
from tests.support.waiting import eventually

CHECKOUT = Path(__file__).resolve().parents[2]
STARTUP = CHECKOUT / "tests/support/startup"
PYTHONPATH = f"{CHECKOUT}{os.pathsep}{STARTUP}"


class Project:
    def __init__(self, folder, url, monkeypatch):
        self.folder = folder
        self.url = url
        self.env = {"POSTROAD_STORE": url, "PYTHONPATH": PYTHONPATH, "PYTHONDONTWRITEBYTECODE": "1"}
        self._monkeypatch = monkeypatch
        self._services = []
        self._buses = []

    def load(self, source, name="app", **settings):
        """Copy the module whose dotted name is `source` into the project as `name`.py, and import it.

        Every call runs the module afresh, so each test has its own bus. `settings` become environment
        variables, both for this import and for the commands that the project starts afterwards.
        """
        self.env |= {variable: str(value) for variable, value in settings.items()}
        path = self.folder / f"{name}.py"
        shutil.copyfile(importlib.util.find_spec(source).origin, path)
        for variable, value in self.env.items():
            self._monkeypatch.setenv(variable, value)
        self._monkeypatch.setattr(sys, "dont_write_bytecode", True)
        spec = importlib.util.spec_from_file_location(f"{name}_{uuid.uuid4().hex}", path)
        module = importlib.util.module_from_spec(spec)
        self._monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        if hasattr(module, "bus"):
            module.bus.store  # noqa: B018 (opens the store while POSTROAD_STORE is this project's)
            self._buses.append(module.bus)
        return module

    def query(self, sql, *parameters):
        return database.query(self.url, sql, *parameters)

    def postroad(self, *arguments, input=None, check=True):
        """Run a command and wait for it to exit."""
        done = subprocess.run(
            [sys.executable, "-m", "postroad", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.env,
            input=input,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.postroad(*arguments, "--json").stdout)

    def run_until_idle(self, *options, target="app:bus"):
        service = self.start("--until-idle", *options, target=target)
        assert service.wait() == 0, service.log
        return service

    def start(self, *options, target="app:bus", env=None):
        log = self.folder / f"run-{len(self._services)}.log"
        service = Service(["run", target, *map(str, options)], self.folder, self.env | (env or {}), log)
        self._services.append(service)
        return service

    def close(self):
        for service in self._services:
            service.kill()
            print(service.log[-5000:])  # pytest shows it if the test failed
        for bus in self._buses:
            bus.close()


class Service:
    """A long-running command and its children, in a process group of their own."""

    def __init__(self, arguments, folder, env, log):
        self._log = log
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "postroad", *arguments],
                cwd=folder,
                env=os.environ | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def workers(self):
        """The process ids of the workers that are ready and still running."""
        announced = map(int, re.findall(r"worker (\d+) is ready", self.log))
        return [pid for pid in announced if self._is_ours(pid)]

    def _is_ours(self, pid):
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)  # We adopt a worker whose supervisor dies just while we fork.
        with suppress(ProcessLookupError):
            return os.getpgid(pid) == self.process.pid
        return False

    def ready(self, workers=1):
        eventually(lambda: self.process.poll() is not None or len(self.workers()) >= workers)
        assert self.process.poll() is None, self.log
        return self

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def wait(self):
        return self.process.wait(150)

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        if self.process.returncode is None:
            self.signal_all(signal.SIGKILL)
            self.process.wait()
