"""A wall clock that can be set for some processes only.

libfaketime 0.9.10 would do, but under it Python's `time.sleep` fails unless the monotonic clock jumps too.
"""

import struct
import subprocess
from pathlib import Path

from servers.base import find_program

_SOURCE = Path(__file__).with_suffix(".c")


class Clock:
    def __init__(self, file: Path) -> None:
        self.name = file.name
        self._file = file
        self._library = file.with_name("clock.so")
        if not self._library.exists():
            compiler = find_program("cc", install="apt-get install gcc")
            subprocess.run([compiler, "-shared", "-fPIC", "-o", self._library, _SOURCE, "-ldl"], check=True)
        file.touch()
        self.set(0)

    def set(self, offset: int) -> None:
        self.offset = offset
        with self._file.open("r+b") as file:  # in place, as the processes have it mapped
            file.write(struct.pack("q", offset))

    def environment(self) -> dict[str, str]:
        return {"LD_PRELOAD": str(self._library), "TORTURE_CLOCK": str(self._file)}
