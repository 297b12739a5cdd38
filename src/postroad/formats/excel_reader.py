"""Reads Excel workbooks with python-calamine."""

import io
from collections.abc import Iterator, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from itertools import chain, islice
from typing import IO

import msgspec
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from postroad.formats.fields import fields_of, fold
from postroad.formats.records import Record, Settings, UnreadableFile, read_whole
from postroad.formats.tables import UNCALCULATED, Header, Row, Table, find_header, no_header
from postroad.formats.values import SAMPLE_ROWS, StoredNumber
from postroad.formats.xlsx_archive import Archive, SheetDetails

_MAX_FILE = 128 * 1024 * 1024
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


def read(stream: IO[bytes], message: type | None, settings: Settings) -> Iterator[Record]:
    content = read_whole(stream, _MAX_FILE)
    archive = None if content.startswith(_XLS_SIGNATURE) else Archive(content)
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            header, head, rest = _find_table(workbook, archive, message, settings)
    except PasswordError:
        raise UnreadableFile("the workbook has a password: save it without one") from None
    except BaseException as error:
        # Some damaged files make calamine panic. PanicException is not an Exception, and cannot be imported.
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        raise UnreadableFile(f"the workbook is damaged ({error}): save it again as .xlsx") from None
    sample = head[header.row + 1 :]
    table = Table(header, sample, message, settings, lambda row: msgspec.json.encode([*map(str, row)]))
    for number, row in enumerate(chain(sample, rest), header.row + 2):
        if record := table.record(number, row):
            yield record


def _find_table(
    workbook: CalamineWorkbook, archive: Archive | None, message: type | None, settings: Settings
) -> tuple[Header, list[Row], Iterator[Row]]:
    """Return the header and rows of the only sheet that has the columns, or else of the closest match."""
    best, best_name = None, ""
    # Where each record names its own currency, the number formats may well differ from row to row.
    names_currency = message is not None and any("currency" in fold(f.name) for f in fields_of(message))
    for name in _sheet_names(workbook, settings.sheet):
        details = archive.scan(name) if archive else SheetDetails()
        if names_currency:
            details.currencies.clear()
        rows = _rows(workbook.get_sheet_by_name(name, load_merged_cells=True), details)
        head = list(islice(rows, SAMPLE_ROWS))
        header = find_header(head, message, settings)
        if header is None:
            continue
        if best and best[0].usable and header.usable:
            raise UnreadableFile(
                f"the sheets {best_name!r} and {name!r} both fit: name one in the `sheet` setting"
            )
        if not best or (header.usable, header.matches) > (best[0].usable, best[0].matches):
            best, best_name = (header, head, rows), name
    if best is None:
        raise no_header()
    return best


def _sheet_names(workbook: CalamineWorkbook, wanted: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    names = [sheet.name for sheet in sheets]
    chosen = [wanted] if wanted in names else [name for name in names if fold(name) == fold(wanted)]
    if not chosen:
        raise UnreadableFile(
            f"there is no sheet {wanted!r}: set `sheet` to one of {', '.join(map(repr, names))}"
        )
    return chosen


def _rows(sheet: CalamineSheet, details: SheetDetails) -> Iterator[Row]:
    if sheet.start is None:
        return
    # calamine includes the empty rows above the data, but not the empty columns to its left.
    left = sheet.start[1]
    spans = {start: end[0] for start, end in sheet.merged_cell_ranges if start[1] == end[1]}
    merged: dict[int, tuple[int, str]] = {}  # A vertically merged cell applies to each of its rows.
    rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for y, cells in enumerate(rows):
        row = []
        for x, cell in enumerate(cells, left):
            text = _as_text(cell, details.padded.get((y, x), 0))
            if type(text) is StoredNumber and (y, x) in details.currencies:
                text.currency = details.currencies[y, x]
            if (y, x) in spans:
                merged[x] = spans[y, x], text
            elif not text and (y, x) in details.formulas:
                text = UNCALCULATED
            elif not text and x in merged and y <= merged[x][0]:
                text = merged[x][1]
            row.append(text)
        yield row


def _as_text(cell: object, digits: int) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        # Spreadsheets keep 15 digits, and the rest is floating-point noise.
        number = format(Decimal(f"{cell:.15g}"), "f")
        return number.zfill(digits) if len(number) < digits and number.isdecimal() else StoredNumber(number)
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        return f"PT{cell.total_seconds():.15g}S"
    assert isinstance(cell, CellError)
    return cell.value
