"""Django is configured once per process, so the shop runs in processes of its own."""

import subprocess
import sys
from pathlib import Path


def test_the_shop_passes_its_own_tests(tmp_path):
    manage = Path(__file__).with_name("manage.py")
    run = subprocess.run(
        [sys.executable, manage, "test", "shop"], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0 and "Ran 2 tests" in run.stderr, run.stderr
