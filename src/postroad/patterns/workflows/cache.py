"""Keeps a few long workflows suspended for a moment, so that a quick next step need not replay them."""

import threading
import time
from typing import NamedTuple

from postroad.patterns.open_state import WorkflowState
from postroad.patterns.workflows.execution import Execution

_SHORTEST = 20  # entries. A shorter record is always replayed, which reveals nondeterminism early.
_SECONDS = 5.0
_MAX_EXECUTIONS, _MAX_BYTES = 500, 64 * 1024 * 1024  # the bytes are those of the records


class _Kept(NamedTuple):
    execution: Execution
    size: int
    until: float


class ExecutionCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[str, _Kept] = {}
        self._bytes = 0
        self._is_sweeping = False

    def take(self, key: str) -> Execution | None:
        with self._lock:
            kept = self._kept.pop(key, None)
            self._bytes -= kept.size if kept else 0
        return kept.execution if kept else None

    def keep(self, key: str, execution: Execution, state: WorkflowState) -> None:
        with self._lock:
            has_room = len(self._kept) < _MAX_EXECUTIONS and self._bytes + state.size <= _MAX_BYTES
            if state.length >= _SHORTEST and has_room and key not in self._kept:
                self._kept[key] = _Kept(execution, state.size, time.monotonic() + _SECONDS)
                self._bytes += state.size
                if not self._is_sweeping:
                    self._is_sweeping = True
                    threading.Thread(target=self._sweep, name="postroad-workflows", daemon=True).start()
                return
        execution.close()

    def _sweep(self) -> None:
        while True:
            time.sleep(_SECONDS / 5)
            with self._lock:
                if not self._kept:
                    self._is_sweeping = False
                    return
                expired = [key for key, kept in self._kept.items() if kept.until < time.monotonic()]
            for execution in filter(None, map(self.take, expired)):
                execution.close()
