import sys
import textwrap

import pytest

from postroad.cli.commands import main
from postroad.core.messages import types

PRELUDE = "from dataclasses import dataclass\nfrom postroad import *\n"


@pytest.fixture
def postroad(tmp_path, monkeypatch, capsys):
    """Runs a command on an application's source as a new process would, for its code and output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delenv("POSTROAD_STORE", raising=False)
    own = {name: each for name, each in types._by_name.items() if name.startswith("postroad.")}

    def run(command, source, *options):
        (tmp_path / "app.py").write_text(PRELUDE + textwrap.dedent(source))
        sys.modules.pop("app", None)
        sys.path_importer_cache.pop(str(tmp_path), None)
        monkeypatch.setattr(types, "_by_name", dict(own))
        monkeypatch.setattr(sys, "argv", ["postroad", command, "app:bus", *options])
        with pytest.raises(SystemExit) as ended:
            main()
        code = ended.value.code
        return (1, code) if isinstance(code, str) else (code, capsys.readouterr().out)

    yield run
    sys.modules.pop("app", None)
