"""Environments for peers that need a newer Python than Postroad does."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from servers.base import NotInstalled, find_program

# This is outside the checkout, so that every checkout shares it.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "postroad-benchmarks")
REMEDY = "install micromamba, or delete .venv and run `make bench PYTHON=python3.12`"


def python_with(name: str, *requirements: str) -> str:
    """A Python of 3.12 or newer that has these packages. The first call installs them."""
    folder = CACHE / f"{name.lower()}-{hashlib.sha256(' '.join(requirements).encode()).hexdigest()[:12]}"
    python, finished = folder / "bin" / "python", folder / ".finished"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            install = [str(python), "-m", "pip", "install", *requirements]
            for command in ([*_creator(name), str(folder)], install):
                done = subprocess.run(command, capture_output=True, text=True)
                if done.returncode:
                    raise NotInstalled(name, f"make `{' '.join(command)}` succeed\n{done.stderr}")
            finished.touch()
    return str(python)


def _creator(name: str) -> list[str]:
    """The command that makes an empty environment in the folder that follows it."""
    if sys.version_info >= (3, 12):
        return [sys.executable, "-m", "venv"]
    micromamba = str(find_program("micromamba", install=f"{name} needs Python 3.12 or newer, so {REMEDY}"))
    channel = ["--override-channels", "--channel=conda-forge"]
    return [micromamba, "create", "--yes", *channel, "python=3.13", "pip", "--prefix"]
