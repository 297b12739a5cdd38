"""A deprecation warning fails the tests if Postroad's code causes it, and not if a library's does."""

import os
import subprocess
import sys
import warnings

import pytest

WARN = "import sys, warnings; warnings.warn_explicit('old', DeprecationWarning, 'file.py', 1, sys.argv[1])"


def test_in_the_tests_own_process():
    with pytest.raises(DeprecationWarning):
        warnings.warn_explicit("old", DeprecationWarning, "file.py", 1, "postroad.bus")


@pytest.mark.parametrize(("module", "status"), [("postroad.bus", 1), ("library", 0)])
def test_in_the_processes_that_tests_start(module, status, sqlite_url, new_project):
    for env in (os.environ, os.environ | new_project(sqlite_url).env):
        assert subprocess.run([sys.executable, "-c", WARN, module], env=env).returncode == status
