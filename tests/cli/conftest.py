import contextlib
import io
import json
import sys
from types import SimpleNamespace

import pytest

from postroad.cli.commands import main


@pytest.fixture
def cli(project, monkeypatch, capsys):
    """Runs a command in this process, with the module given as `app` importable under that name."""

    def run(*arguments, app=None, input=b""):
        if app:
            monkeypatch.setitem(sys.modules, "app", app)
        monkeypatch.setattr(sys, "argv", ["postroad", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setenv("POSTROAD_STORE", project.url)
        with contextlib.chdir(project.folder), pytest.raises(SystemExit) as end:
            main()
        out, err = capsys.readouterr()
        code = end.value.code
        code, err = (1, err + code) if isinstance(code, str) else (code, err)
        return SimpleNamespace(code=code, out=out, err=err, json=lambda: json.loads(out))

    return run
