"""A console that is mounted in two web processes, behind nginx with TLS and a prefix."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect
from servers import Nginx
from servers.base import free_port, listens
from servers.nginx import PREFIX

from postroad.operations import Operations
from postroad.testing import Harness
from tests.console.browsing import click, new_page
from tests.support.installed import installed
from tests.support.waiting import eventually

TOKEN = "the-token-of-bob-0"


@pytest.fixture
def site(postgres_url, new_project):
    project, ports = new_project(postgres_url), [free_port(), free_port()]
    app = project.load("tests.console.apps.letters")
    with ExitStack() as stack:
        harness = stack.enter_context(Harness(app.bus, store=postgres_url, raise_errors=False))
        app.bus.send_many(app.Run(f"j-{number}", "a") for number in range(3))
        harness.drain()
        for port in ports:
            command = f"uvicorn tests.console.apps.host:app --port {port} --root-path {PREFIX}".split()
            env = os.environ | project.env | {"POSTROAD_CONSOLE_TOKENS": f"bob={TOKEN}"}
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *command], env=env))
            stack.callback(process.kill)
        eventually(lambda: all(map(listens, ports)))
        app.base = f"{stack.enter_context(installed(Nginx, ports)).url}/ops"
        app.api = Operations(app.bus.store)
        yield app


def test_two_processes_behind_a_proxy_act_as_one_console(site, browser):
    def answers(page, path="/"):
        """From each of the two processes."""
        found = {}
        while len(found) < 2:
            response = page.request.get(f"{site.base}{path}")
            found[response.headers["x-upstream"]] = response
        return list(found.values())

    def log_in(secret):
        page.context.add_cookies([{"name": "login", "value": secret, "url": site.base}])

    with new_page(browser, statuses=(401,), ignore_https_errors=True) as page:
        page.goto(f"{site.base}/dead")
        page.get_by_label("Token").fill(TOKEN)
        click(page, "Sign in")
        [session] = page.context.cookies()
        assert (session["secure"], session["path"]) == (True, f"{PREFIX}/ops")
        click(page, "Retry…", "link")
        page.get_by_label("Letters a second").fill("0.01")
        click(page, "Start")
        assert all("/dead/paced/stop" in each.text() for each in answers(page, "/dead"))
        click(page, "Stop")
        eventually(lambda: all(">stopped<" in each.text() for each in answers(page, "/dead")))

        page.goto(f"{site.base}/tap?channel=letters.run")
        numbers = iter(range(10, 10_000))
        eventually(
            lambda: site.bus.send(site.Run(f"j-{next(numbers)}")) and page.locator(".tapped li").count()
        )
        click(page, "Sign out")
        page.context.add_cookies([session])
        assert [each.status for each in answers(page)] == [401, 401]

        log_in("secret-of-vic")
        page.goto(f"{site.base}/dead/letter?ref=j-2")
        expect(page.locator(".who")).to_have_text("Vic · Read-only")
        assert page.request.post(f"{site.base}/dead/discard?ref=j-2").status == 403
        log_in("secret-of-ann")
        assert (
            page.request.post(f"{site.base}/dead/discard?ref=j-2").status == 403
        )  # without the form's token
        page.reload()
        page.get_by_text("Discard…").click()
        click(page, "Discard this letter")
        assert page.url.startswith(f"{site.base}/trace?id=j-2")
    assert [(each.operator, each.verb) for each in site.api.actions()] == [
        ("Ann", "discard"),
        ("bob", "retry"),
    ]
