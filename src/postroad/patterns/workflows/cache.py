"""Keeps a few long workflows suspended for a moment, so that a quick next step need not replay them."""

import asyncio
import contextvars
from typing import NamedTuple

from postroad.patterns.open_state import WorkflowState
from postroad.patterns.workflows.execution import Execution

_SHORTEST = 20  # entries. A shorter record is always replayed, which also shows early if its code strays.
_SECONDS = 5.0
_MAX_EXECUTIONS, _MAX_BYTES = 500, 64 * 1024 * 1024  # the bytes are those of the records


class _Kept(NamedTuple):
    execution: Execution
    size: int
    expiry: asyncio.TimerHandle


class ExecutionCache:
    """It is used only on the worker's event loop."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._bytes = 0

    def take(self, key: str) -> Execution | None:
        if (kept := self._kept.pop(key, None)) is None:
            return None
        kept.expiry.cancel()
        self._bytes -= kept.size
        return kept.execution

    def keep(self, key: str, execution: Execution, state: WorkflowState) -> None:
        has_room = len(self._kept) < _MAX_EXECUTIONS and self._bytes + state.size <= _MAX_BYTES
        if state.length < _SHORTEST or not has_room:
            execution.close()
            return
        self.take(key)
        expiry = asyncio.get_running_loop().call_later(
            _SECONDS, self.take, key, context=contextvars.Context()
        )
        self._kept[key] = _Kept(execution, state.size, expiry)
        self._bytes += state.size
