"""A browser's page, and consoles for it to open."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.support.browser import TIMEOUT_MS


@contextmanager
def new_page(browser, statuses=(), **options):
    """A page that fails the test if it logs an error, such as a content security policy violation.

    `statuses` are the HTTP errors that the test expects.
    """
    errors = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        yield page
    assert [each for each in errors if not any(re.search(rf"\b{code}\b", each) for code in statuses)] == []


def click(page, name, role="button"):
    """Click, and wait for the page that it leads to."""
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()


@contextmanager
def postroad_console(project, *arguments):
    command = [sys.executable, "-m", "postroad", "console", "app:bus", "--port", "0", *arguments]
    options = {"cwd": project.folder, "env": os.environ | project.env, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=60)[0]
