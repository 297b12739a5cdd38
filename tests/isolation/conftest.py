import os
import subprocess
import sys
from contextlib import closing

import pytest

from postroad import Bus
from tests.support.markers import notes


class Apps:
    """Runs the applications in the `apps` folder in a project, and sends to them from another bus."""

    def __init__(self, project, sender):
        self.project = project
        self.url = project.url
        self.query = project.query
        self.sender = sender

    def send(self, channel, jobs, **options):
        return self.sender.send_many(jobs, to=channel, **options)

    def start(self, app, *options, driver="", **env):
        target = f"tests.isolation.apps.{app}"
        return self.project.start(*options, target=target, env={"DRIVER": driver, **env})

    def drain(self, app, *options, **env):
        service = self.start(app, "--until-idle", *options, **env)
        assert service.wait() == 0, service.log
        return service

    def drain_in_harness(self, app, driver):
        command = [sys.executable, "-m", "tests.isolation.apps.in_harness", f"tests.isolation.apps.{app}"]
        environment = os.environ | self.project.env | {"DRIVER": driver}
        subprocess.run(command, cwd=self.project.folder, env=environment, check=True)

    def notes(self, name):
        return notes(self.project, name)

    def touch(self, name):
        (self.project.folder / name).touch()


@pytest.fixture
def apps(any_project):
    with closing(Bus("sender", any_project.url)) as sender:
        yield Apps(any_project, sender)
