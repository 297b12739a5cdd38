"""What a process that only sends messages has to load."""

import subprocess
import sys

LOADED_BY_IMPORT = """
import sys
before = set(sys.modules)
import postroad
import postroad.codecs
print(*{name.partition(".")[0] for name in sys.modules.keys() - before} - sys.stdlib_module_names)
"""


def test_importing_postroad_loads_no_web_file_database_or_broker_library():
    loaded = subprocess.check_output([sys.executable, "-c", LOADED_BY_IMPORT], text=True).split()
    libraries = {name for name in loaded if not name.startswith("_")}  # not the interpreter's own
    assert libraries - {"typing_extensions"} == {"cronsim", "msgspec", "postroad"}
