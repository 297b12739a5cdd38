"""Runs every example in the README and the docs. For one page: `pytest tests/docs -k testing.md`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.docs import runner

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [
    page
    for page in [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
    if page.name != "api.md"  # its code blocks are signatures
    and any(block.language in ("python", "console") for block in runner.blocks(page))
]


def run_page(page, tmp_path):
    folder, log = tmp_path / "folder", tmp_path / "log"
    folder.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith(("POSTROAD_", "PYTEST_"))}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    # A page may rewrite a module within one second, and Python would then import the stale bytecode.
    env["PYTHONDONTWRITEBYTECODE"] = "1"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", runner.__file__, str(page)],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(150)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # also stops any process that the page left running
    return process.wait(), log.read_text(errors="replace")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_the_examples_run(page, tmp_path):
    code, log = run_page(page, tmp_path)
    if code:
        pytest.fail(log, pytrace=False)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\nx = 1\n```\n\n```python\nassert x == 2\n```\n", 'page.md", line 6'),
        ("```console\n$ false\n$ true\n```\n", "page.md:2: the commands did not end"),
        ("<!-- fails -->\n```console\n$ true\n```\n", "page.md:3: the commands did not end"),
        ("<!-- exact -->\n```console\n$ echo a\nb\n```\n", "printed something else"),
        ("<!-- not run -->\n```python\n1 / 0\n```\n", None),
        (
            "- a\n  ```python\n  # a.py\n  print(7)\n  ```\n"
            "<!-- exact -->\n```console\n$ python \\\n a.py\n7\n```\n",
            None,
        ),
    ],
)
def test_the_runner_notices_a_wrong_page(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    code, log = run_page(tmp_path / "page.md", tmp_path)
    assert (code != 0 and complaint in log) if complaint else code == 0, log
