"""Adds up a table's columns. A supplier may be called Total, so that word alone makes no row of totals."""

import math
from contextlib import suppress

import msgspec

_STEP = 32 * 1024  # bytes of records that are decoded together, which is several times faster


class ColumnSums:
    def __init__(self) -> None:
        self._pending = bytearray()
        self._sums: dict[str, float] | None = None

    def add(self, record: bytes) -> None:
        self._pending += record + b"\n"
        if len(self._pending) > _STEP:
            self._add_pending()

    def has_total(self, record: bytes) -> bool:
        """Whether one of the record's values is the sum of its column so far."""
        sums = self._add_pending()
        for name, value in msgspec.json.decode(record).items():
            with suppress(TypeError, ValueError, OverflowError):
                if sums.get(name) and math.isclose(sums[name], float(value), abs_tol=0.005):
                    return True
        return False

    def _add_pending(self) -> dict[str, float]:
        records = msgspec.json.Decoder().decode_lines(self._pending)
        self._pending.clear()
        if self._sums is None and records:
            self._sums = dict.fromkeys(records[0], 0.0)
        sums = self._sums or {}
        for name in list(sums):
            try:
                sums[name] += sum([float(each.get(name) or 0) for each in records])
            except (TypeError, ValueError, OverflowError):  # The column is not one of numbers.
                del sums[name]
        return sums
