"""Turns rows of text into records: finds the header, maps columns to fields, and converts cells."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.formats.column_sums import ColumnSums
from postroad.formats.fields import Field, check_columns, fields_of, fold, type_of
from postroad.formats.records import Record, Settings, UnreadableFile
from postroad.formats.values import BadValue, StoredNumber, infer_formats

Row: TypeAlias = list[str]

HEADER_WITHIN = 100  # The header must be within this many rows.
UNCALCULATED = "#UNCALCULATED!"
# Text that a spreadsheet might run as a formula, after any escaping apostrophes.
FORMULA = re.compile(r"['\s]*[=+\-@]")

_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!)")
_ROUNDED_CODE = re.compile(r"\d([.,]\d+)?E\+\d\d")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
_IS_TOTALS = "this is a row of totals, not a record: remove it"
_TOTALS = {"total", "totals", "subtotal", "grandtotal", "sum", "summe", "gesamt", "итого", "всего"}
# In concatenated files, a byte-order mark keeps the csv module from removing the first quote.
_PADDING = ' \t"\ufeff'
_MAX_COLUMNS = 16_384  # As in Excel. Without a class each column is a field, which takes much memory.
_MAX_MARKS = 500  # Unicode normalization takes quadratic time for a run of combining marks.
_encode = msgspec.json.Encoder().encode


class Header(NamedTuple):
    """The row that best matches the expected column names."""

    row: int  # Counted from 0.
    cells: Row
    matches: int  # The number of columns that match a field.
    missing: list[str]  # The required headings that the row lacks.

    @property
    def usable(self) -> bool:
        return self.matches > 0 and not self.missing

    def as_error(self) -> UnreadableFile:
        found = ", ".join(repr(cell[:40]) for cell in self.cells[:20] if cell)
        return UnreadableFile(
            f"no row names the column {', '.join(map(repr, self.missing))}; row {self.row + 1} has {found}: "
            "add the column, give its heading in the `columns` setting, or check the `separator` setting"
        )


def no_header() -> UnreadableFile:
    return UnreadableFile(
        f"there is no header in the first {HEADER_WITHIN} rows: check the export, or move the table up"
    )


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_header(rows: Sequence[Row], message: type | None, settings: Settings) -> Header | None:
    """Return the most likely header, or None if all the rows are blank."""
    stripped = [
        (n, [cell.strip() for cell in row]) for n, row in enumerate(rows[:HEADER_WITHIN]) if not is_blank(row)
    ]
    if not stripped:
        return None
    if message is None:
        widths = [Header(n, cells, sum(map(bool, cells)), []) for n, cells in stripped]
        widest = max(header.matches for header in widths)
        return next(header for header in widths if header.matches > widest / 2)

    check_columns(message, settings.columns)
    fields = fields_of(message)
    needed = [field for field in fields if field.required or field.name in settings.columns]
    candidates = []
    for n, cells in stripped:
        folded = _folded(cells)
        matched = [field for field in fields if _columns_of(field, cells, folded, settings)]
        lacking = [field for field in (needed if matched else needed or fields) if field not in matched]
        candidates.append(
            Header(n, cells, len(matched), [settings.columns.get(f.name, f.name) for f in lacking])
        )
    return max(candidates, key=lambda header: (header.usable, header.matches))


def _folded(headings: Row) -> dict[str, list[int]]:
    indexes: dict[str, list[int]] = {}
    for index, heading in enumerate(headings):
        if heading:
            indexes.setdefault(fold(heading), []).append(index)
    return indexes


def _columns_of(field: Field, headings: Row, folded: dict[str, list[int]], settings: Settings) -> list[int]:
    given = settings.columns.get(field.name)
    if given is not None and given in headings:  # An exact match tells `Price` from `Price %`.
        return [index for index, heading in enumerate(headings) if heading == given]
    names = {fold(given)} if given else set(map(fold, field.aliases))
    return sorted(index for name in names for index in folded.get(name, ()))


class Table:
    """Turns the rows below a header into records. With no message class, every cell is text."""

    def __init__(
        self,
        header: Header,
        sample: Iterable[Row],
        message: type | None,
        settings: Settings,
        raw: Callable[[Row], bytes],
    ) -> None:
        if not header.usable:
            raise header.as_error()
        self.headings, self.raw = header.cells, raw
        self.header_row = _unpadded(header.cells)
        self.decode = None if message is None else type_of(message).decode
        columns = self._columns(message, settings)
        rows = [row for row in sample if len(row) > max(columns.values())]
        samples = [(f.type, [row[index].strip() for row in rows]) for f, index in columns.items()]
        formats = infer_formats(samples, settings)
        self.plan = [
            (index, field.key, value_format.converter(field.type) or _text, field)
            for (field, index), value_format in zip(columns.items(), formats, strict=True)
        ]

    def _columns(self, message: type | None, settings: Settings) -> dict[Field, int]:
        if message is None:
            named = [heading for heading in self.headings if heading]
            if len(named) > _MAX_COLUMNS:
                raise UnreadableFile(f"the header has over {_MAX_COLUMNS:,} columns: check the line breaks")
            if len(set(named)) < len(named):
                raise UnreadableFile("two columns have the same heading: rename one")
            return {Field(each, each, str, True, False): n for n, each in enumerate(self.headings) if each}
        columns, folded = {}, _folded(self.headings)
        for field in fields_of(message):
            indexes = _columns_of(field, self.headings, folded, settings)
            if len(indexes) > 1:
                raise UnreadableFile(
                    f"columns {indexes[0] + 1} and {indexes[1] + 1} could both be {field.name!r}: "
                    "rename one, or give the exact heading in the `columns` setting"
                )
            if indexes:
                columns[field] = indexes[0]
        return columns

    def record(self, number: int, row: Row) -> Record | None:
        """Return None for an empty row, and for a repetition of the header."""
        if row[0].strip(_PADDING) == self.header_row[0] and _unpadded(row) == self.header_row:
            return None
        values: dict[str, Any] = {}
        gaps = False
        try:
            for index, key, convert, field in self.plan:
                if text := row[index].strip():
                    values[key] = convert(text)
                    continue
                if not gaps:
                    gaps = True
                    if is_blank(row):
                        return None
                    if fold(next(filter(str.strip, row))[:20]) in _TOTALS:
                        return self.refuse(number, row, _IS_TOTALS)
                if self.decode is None:
                    values[key] = ""
                elif field.required:
                    if not field.nullable:
                        return self.refuse(number, row, "the cell is empty: fill it in", index)
                    values[key] = None
            body = _encode(values)
            limits.check_size(body)
            if row[0].strip(" :").lower().replace(" ", "") in _TOTALS and self._sums.has_total(body):
                return self.refuse(number, row, _IS_TOTALS)
            self._sums.add(body)
            return Record(number, "row", body, self.decode and self.decode(body))
        except BadValue as error:
            return self.refuse(number, row, _spreadsheet_fault(text) or f"{text[:60]!r} {error}", index)
        except InvalidMessage as error:
            at = (
                index for index, key, _, _ in self.plan if re.search(rf"\$\.{re.escape(key)}\b", str(error))
            )
            return self.refuse(number, row, str(error), next(at, None))

    @cached_property
    def _sums(self) -> ColumnSums:
        return ColumnSums()

    def refuse(self, number: int, row: Row, problem: str, index: int | None = None) -> Record:
        column = None if index is None else self.headings[index]
        return Record(number, "row", problem=problem, column=column, raw=self.raw(row))


def _unpadded(row: Row) -> Row:
    return [cell.strip(_PADDING) for cell in row]


def _text(text: str) -> str:
    """Clean a text cell: undo a spreadsheet's escaping, and reject a value that a spreadsheet damaged."""
    if type(text) is StoredNumber:
        if len(text) > 15 and text.isdecimal():
            raise BadValue("is stored as a number, which keeps only 15 digits: enter it again as text")
        return str(text)
    if text[0] in "#='" or "E+" in text:
        if _spreadsheet_fault(text):
            raise BadValue
        if _ROUNDED_CODE.fullmatch(text):
            raise BadValue(
                "is a code that a spreadsheet has rounded: format the column as text and export again"
            )
        if quoted := _TEXT_FORMULA.fullmatch(text):
            return quoted[1]
        if text[0] == "'" and FORMULA.match(text):
            text = text[1:]
    return text if text.isascii() else _composed(text)


def _composed(text: str) -> str:
    if len(text) > _MAX_MARKS:
        is_mark = bytes(unicodedata.category(each)[0] == "M" for each in text)
        if b"\1" * _MAX_MARKS in is_mark:
            raise BadValue(f"has {_MAX_MARKS} accents on one letter: remove them")
    return unicodedata.normalize("NFC", text)


def _spreadsheet_fault(text: str) -> str | None:
    if text == UNCALCULATED:
        return "the formula has no saved result: open the workbook in a spreadsheet and save it"
    if _SPREADSHEET_ERROR.fullmatch(text):
        return f"the cell holds the spreadsheet error {text}: fix its formula"
    return None
