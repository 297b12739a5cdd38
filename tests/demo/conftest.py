import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

# The application reads this when it is first imported, and would otherwise write to the current folder.
FOLDER = Path(tempfile.gettempdir()) / f"postroad-retail-{uuid.uuid4().hex}"
os.environ["RETAIL_FOLDER"] = str(FOLDER)


@pytest.fixture
def retail_folder():
    from postroad.demo.retail import settings

    assert settings.FOLDER == FOLDER
    yield FOLDER
    shutil.rmtree(FOLDER, ignore_errors=True)
