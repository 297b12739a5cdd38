"""What a fuzz target consists of."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple


class Target(NamedTuple):
    read: Callable[[bytes], int]
    """Returns how many records or messages were accepted. Any exception is a finding."""
    seeds: Callable[[], Sequence[bytes]]
    """Valid inputs, from which the fuzzer starts."""
    words: str
    """Tokens for the fuzzer to insert, separated by spaces."""
    context: Callable[[], AbstractContextManager[object]] = nullcontext
    """Is open around all calls of `read`."""
