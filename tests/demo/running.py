"""A real `postroad demo`, in folders of its own."""

import os
import re
import subprocess
import sys
from contextlib import suppress

from tests.support.waiting import eventually


class Demo:
    def __init__(self, folder, *options, command=(sys.executable, "-m", "postroad"), env=None):
        self.cwd, self.temporary, self._log = folder / "cwd", folder / "temporary", folder / "output"
        self.cwd.mkdir()
        self.temporary.mkdir()
        with self._log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, "demo", *options],
                cwd=self.cwd,
                env=os.environ | {"TMPDIR": str(self.temporary)} | (env or {}),
                stdout=output,
                stderr=output,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)  # pytest shows it if the test failed

    @property
    def output(self):
        return self._log.read_text()

    def says(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            return re.search(pattern, self.output) or has_ended

        match = eventually(found, 200)
        assert match is not True, f"it ended without {pattern!r}"
        return match

    def balances(self):
        assert self.process.wait(400) == 0
        assert self.output.endswith("The books balance.\n")
        assert [*self.cwd.iterdir(), *self.temporary.iterdir()] == []
        eventually(lambda: not self.processes())

    def processes(self):
        """The processes whose current directory is in the demo's temporary folder, if there is a /proc."""
        found = []
        for pid in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else []):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/cwd").startswith(str(self.temporary.resolve())):
                    found.append(pid)
        return found
