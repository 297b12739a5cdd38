"""Opens a file that the command line names."""

import sys
from typing import IO

from postroad.core.errors import PostroadError


def opened(file: str) -> IO[bytes]:
    """`-` is standard input."""
    try:
        return sys.stdin.buffer if file == "-" else open(file, "rb")
    except OSError as error:
        raise PostroadError(f"cannot read {file}: {error.strerror}") from None
