"""Runs a page's examples in the current folder, in page order: `python runner.py PAGE`.

Python blocks share one namespace, and a console block's `$ ` lines share one shell. A block whose
first line is a comment naming a file is also written to that file. A marker on the line above a
block changes how it is tested:

    <!-- not run -->          skip the block
    <!-- exact -->            the console block must print exactly the output that it shows
    <!-- fails -->            the console block's last command must exit with an error
    <!-- fails, exact -->     both
    <!-- file only -->        write the Python block to its file, but do not run it
    <!-- django 6 -->         skip the block on an older Django
"""

import re
import subprocess
import sys
import textwrap
import types
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

_BLOCK = re.compile(
    r"^(?: *<!-- (?P<marks>[^\n]*?) -->\n)?"
    r"(?P<fence> *`{3,})(?P<language>\w*)[^\n]*\n(?P<text>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
_FILE_NAME = re.compile(r"(?:#|--) ((?:\w[\w-]*/)*[\w-][\w.-]*\.\w+)\n")
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str
    line: int
    marks: list[str]


def blocks(page):
    text = Path(page).read_text()
    every = [
        Block(
            found["language"],
            textwrap.dedent(found["text"]),
            text.count("\n", 0, found.start("text")) + 1,
            (found["marks"] or "").split(", "),
        )
        for found in _BLOCK.finditer(text)
    ]
    return [block for block in every if "not run" not in block.marks]


def run_console(block, page):
    *first, last = _COMMAND.findall(block.text) or ["true"]
    script = "\n".join(
        ["set -eo pipefail", *first, f"if {last}\nthen exit 1; fi" if "fails" in block.marks else last]
    )
    done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout, end="")
    if done.returncode:
        sys.exit(f"{page}:{block.line}: the commands did not end as the page says")
    if "exact" in block.marks and done.stdout.split() != _COMMAND.sub("", block.text).split():
        sys.exit(f"{page}:{block.line}: the commands printed something else than the page shows")


def run(page):
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0], sys.argv[1:] = str(Path.cwd()), []
    for block in blocks(page):
        if "django 6" in block.marks and int(version("django").partition(".")[0]) < 6:
            continue
        if named := _FILE_NAME.match(block.text):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(block.text)
        if block.language == "python" and "file only" not in block.marks:
            exec(compile("\n" * (block.line - 1) + block.text, page, "exec"), vars(script))
        elif block.language == "console":
            run_console(block, page)


if __name__ == "__main__":
    run(sys.argv[1])
