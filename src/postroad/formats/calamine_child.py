"""The program that runs calamine for `calamine_process`. It imports nothing of Postroad, to start quickly.

It reads a workbook from standard input and answers with its sheets. Each further request is a sheet's name,
which opens that sheet, or None for the next rows of the open one. A text as an answer describes a failure.
"""

import io
import pickle
import resource
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from python_calamine import CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, SheetVisibleEnum

_CELLS_IN_AN_ANSWER = 10_000


def _answers() -> Iterator[object]:
    rows: Iterator[Sequence[object]]
    content, memory, seconds = pickle.load(sys.stdin.buffer)
    for kind, limit in (
        (resource.RLIMIT_AS, memory),
        (resource.RLIMIT_CPU, seconds),
        (resource.RLIMIT_CORE, 0),
    ):
        with suppress(ValueError):  # The system's own limit is lower.
            resource.setrlimit(kind, (limit, limit))
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    sheets = (each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet)
    yield {each.name: each.visible == SheetVisibleEnum.Visible for each in sheets}
    while True:
        if (name := pickle.load(sys.stdin.buffer)) is not None:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            rows = sheet.iter_rows(preserve_errors=True) if sheet.start else iter(())
            yield sheet.start[1] if sheet.start else 0, sheet.merged_cell_ranges
        else:
            some = islice(rows, 1 + _CELLS_IN_AN_ANSWER // (sheet.width + 1))
            yield [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in some]


def _send(answer: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        for answer in _answers():
            _send(answer)
    except PasswordError:
        _send("has a password: save it without one")
    except MemoryError:
        _send("takes too much memory for its size: save it as CSV")
    except BaseException as error:  # Some damaged files make calamine panic, which is not an Exception.
        _send(f"is damaged ({str(error)[:200]}): save it again as .xlsx")
