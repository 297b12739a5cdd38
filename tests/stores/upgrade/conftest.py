import subprocess
import sys

import pytest

from tests.stores.upgrade.support import CREATE_EFFECT, Released
from tests.support.database import is_sqlite
from tests.support.project import CHECKOUT

FORMAT_1 = "7bb347e"


@pytest.fixture(scope="session")
def released_path(tmp_path_factory):
    """The path under which `postroad` is the released code."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", FORMAT_1, "src"], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        pytest.skip("the released code is not in this checkout's history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return f"{folder / 'src'}:{CHECKOUT}"


@pytest.fixture
def old(project, released_path):
    if is_sqlite(project.url) and sys.version_info >= (3, 15):
        pytest.skip("the released code cannot open SQLite on Python 3.15")
    project.query(CREATE_EFFECT)
    return Released(project, released_path)
