"""Reads Excel workbooks with python-calamine."""

import math
from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import IO

import msgspec

from postroad.formats.calamine_process import Sheet, Workbook, open_workbook
from postroad.formats.fields import fold, names_currency
from postroad.formats.records import Record, Settings, UnreadableFile, read_whole
from postroad.formats.tables import HEADER_WITHIN, UNCALCULATED, Header, Row, Table, find_header, no_header
from postroad.formats.values import SAMPLE_ROWS, StoredNumber
from postroad.formats.xlsx_archive import Archive, SheetDetails

_MAX_FILE = 128 * 1024 * 1024
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read(stream: IO[bytes], message: type | None, settings: Settings) -> Iterator[Record]:
    content = read_whole(stream, _MAX_FILE)
    archive = None if content.startswith(_XLS_SIGNATURE) else Archive(content)
    with open_workbook(content, archive.unpacked if archive else len(content)) as workbook:
        header, rows = _find_table(workbook, archive, message, settings)
        sample = list(islice(rows, header.row + 1, SAMPLE_ROWS))
        table = Table(header, sample, message, settings, lambda row: msgspec.json.encode([*map(str, row)]))
        for number, row in enumerate(chain(sample, rows), header.row + 2):
            if record := table.record(number, row):
                yield record


def _find_table(
    workbook: Workbook, archive: Archive | None, message: type | None, settings: Settings
) -> tuple[Header, Iterator[Row]]:
    """Return the header and rows of the only sheet that has the columns, or else of the closest match."""
    best: tuple[Header, str, SheetDetails] | None = None
    for name in _sheet_names(workbook, settings.sheet):
        details = archive.scan(name) if archive else SheetDetails()
        if message and names_currency(message):
            details.currencies.clear()
        rows = _rows(workbook.open(name), details)
        head = list(islice(rows, HEADER_WITHIN))
        header = find_header(head, message, settings)
        if header is None:
            continue
        if best and best[0].usable and header.usable:
            raise UnreadableFile(
                f"the sheets {best[1]!r} and {name!r} both fit: name one in the `sheet` setting"
            )
        if not best or (header.usable, header.matches) > (best[0].usable, best[0].matches):
            best = header, name, details
    if best is None:
        raise no_header()
    header, best_name, details = best
    return header, chain(head, rows) if best_name == name else _rows(workbook.open(best_name), details)


def _sheet_names(workbook: Workbook, wanted: str | None) -> list[str]:
    names = list(workbook.is_visible)
    if wanted is None:
        return [name for name in names if workbook.is_visible[name]]
    chosen = [wanted] if wanted in names else [name for name in names if fold(name) == fold(wanted)]
    if not chosen:
        raise UnreadableFile(
            f"there is no sheet {wanted!r}: set `sheet` to one of {', '.join(map(repr, names))}"
        )
    return chosen


def _rows(sheet: Sheet, details: SheetDetails) -> Iterator[Row]:
    spans = {start: end[0] for start, end in sheet.merged if start[1] == end[1]}
    merged: dict[int, tuple[int, str]] = {}  # A vertically merged cell applies to each of its rows.
    for y, cells in enumerate(sheet.rows):
        # A row with nothing but the lower parts of merged cells would repeat the record above it.
        row, is_empty = [], cells.count("") == len(cells)
        for x, cell in enumerate(cells, sheet.left):
            text = _as_text(cell, details.padded.get((y, x), 0))
            if type(text) is StoredNumber and (y, x) in details.currencies:
                text.currency = details.currencies[y, x]
            if not text and (y, x) in details.formulas:
                text = UNCALCULATED
            if (y, x) in spans:
                merged[x] = spans[y, x], text
            elif not (text or is_empty) and x in merged and y <= merged[x][0]:
                text = merged[x][1]
            row.append(text)
        yield row


def _as_text(cell: object, digits: int) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        if not math.isfinite(cell):
            return "#NUM!"
        # Spreadsheets keep 15 digits, and the rest is floating-point noise.
        number = format(Decimal(f"{cell:.15g}"), "f")
        return number.zfill(digits) if len(number) < digits and number.isdecimal() else StoredNumber(number)
    if isinstance(cell, date | time):
        return cell.isoformat()
    assert isinstance(cell, timedelta)
    return f"PT{cell.total_seconds():.15g}S"
