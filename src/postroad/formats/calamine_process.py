"""Reads a workbook's cells with calamine, in a process of its own with limited memory and CPU time.

calamine allocates each sheet's whole rectangle, copies a shared text into every cell that uses it, and aborts
its process if memory runs out. So a file of a few kilobytes could otherwise take gigabytes, or kill a worker.
"""

import errno
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from postroad.formats.records import UnreadableFile

_COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("calamine_child.py"))]
# Each limit is a base and a share for each unpacked byte. Real workbooks need a fraction of either.
_MEMORY, _MEMORY_PER_BYTE = 512 * 1024 * 1024, 32
_SECONDS, _BYTES_PER_SECOND = 20, 500_000


class Sheet(NamedTuple):
    left: int  # The rows include the empty ones above the data, but not the empty columns to its left.
    merged: list[tuple[tuple[int, int], tuple[int, int]]]
    rows: Iterator[list[object]]


class Workbook:
    def __init__(self, process: "subprocess.Popen[bytes]", content: bytes, unpacked: int) -> None:
        self._process = process
        limits = _MEMORY + _MEMORY_PER_BYTE * unpacked, _SECONDS + unpacked // _BYTES_PER_SECOND
        self.is_visible: dict[str, bool] = self._ask((content, *limits))  # by the sheet's name

    def open(self, name: str) -> Sheet:
        """The rows of the sheet that was open before can no longer be read."""
        left, merged = self._ask(name)
        return Sheet(left, merged, chain.from_iterable(iter(lambda: self._ask(None), [])))

    def _ask(self, request: object) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            process.communicate()
            status = process.returncode
            if status >= 0 or -status == signal.SIGTERM:  # This says nothing about the file.
                raise OSError(errno.EIO, f"the process that reads Excel ended with status {status}") from None
            answer = "takes too much memory or time for its size: delete stray cells, or save it as CSV"
        if isinstance(answer, str):
            raise UnreadableFile(f"the workbook {answer}")
        return answer


@contextmanager
def open_workbook(content: bytes, unpacked: int) -> Iterator[Workbook]:
    pipe = subprocess.PIPE
    # In a session of its own it gets no Ctrl-C, so that a stopping worker decides when it ends.
    process = subprocess.Popen(
        _COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    )
    try:
        yield Workbook(process, content, unpacked)
    finally:
        with suppress(BrokenPipeError), process:
            process.kill()
