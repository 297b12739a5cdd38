"""The base install is all that the demo needs, wherever it was installed from."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.demo.running import Demo

CHECKOUT = Path(__file__).resolve().parents[2]
QUICKLY = ["--quiet", "--disable-pip-version-check", "--no-compile"]  # The demo compiles what it imports.

pytestmark = pytest.mark.timeout(900)


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", CHECKOUT)  # by way of the sdist
    [built] = folder.glob("dist/*.whl")
    return built


def git_url(folder):
    if os.environ.get("CI") != "true" or not (CHECKOUT / ".git").exists():
        pytest.skip("this second install runs only in a git checkout, under CI=true")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_passes_in_a_fresh_environment(source, tmp_path, monkeypatch):
    for variable in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(variable, raising=False)
    package, bin = source(tmp_path), tmp_path / "venv/bin"
    run(sys.executable, "-m", "venv", "--without-pip", bin.parent)
    run(sys.executable, "-m", "pip", "--python", bin / "python", "install", *QUICKLY, package)
    with Demo(tmp_path, "--exit", command=[bin / "postroad"]) as demo:
        demo.balances()
        assert demo.says(r"Source +(.*)")[1].startswith(str(bin.parent))
        demo.says("got SIGKILL")
