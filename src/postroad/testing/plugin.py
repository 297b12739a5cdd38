"""The pytest plugin."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from postroad.testing.harness import Harness


@pytest.fixture
def harness() -> Iterator[Callable[..., Harness]]:
    """A function that takes the arguments of `Harness` and opens one, which closes when the test ends."""

    def open_harness(*buses: Any, **options: Any) -> Harness:
        return stack.enter_context(Harness(*buses, **options))

    with ExitStack() as stack:
        yield open_harness
