"""Inspects an .xlsx archive for sizes that would exhaust memory, and for details that calamine omits."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from postroad.formats.amounts import currency_of
from postroad.formats.records import Settings, UnreadableFile
from postroad.formats.xml_parser import Attributes, Handler, parse

_MAX_UNPACKED = 512 * 1024 * 1024
_MAX_COMPRESSION = 100  # Real workbooks unpack to about 10 to 30 times their size.
_ALWAYS_ALLOWED = 16 * 1024 * 1024
_MAX_CELLS = 20_000_000
_MAX_EMPTY_CELLS = 2_000_000  # In all sheets. A sheet is read as a rectangle, with its empty cells.
_ADDRESS = re.compile(r"([A-Za-z]{1,3})(\d{1,9})")
# The built-in currency formats. A workbook that shows another sign in them spells them out.
_DOLLAR_FORMATS = dict.fromkeys(["5", "6", "7", "8", "42", "44"], "$0")
# In a number format: [$€-407], another bracket, padding as wide as a character, or literal text.
_FORMAT_PART = re.compile(r'\[\$([^]-]*)[^]]*]|\[[^]]*]|[_*].|"([^"]*)"|([^]["_*\s\d#?.,;@()+-]+)')
_NOT_XLSX = (
    "this is no Excel workbook, or it is cut short: save it again as .xlsx, or check the `format` setting"
)


@dataclass
class SheetDetails:
    """Cells are addressed by row and column, from 0."""

    # The width to which a cell is zero-padded.
    padded: dict[tuple[int, int], int] = field(default_factory=dict)
    # The currency that a cell's number format shows.
    currencies: dict[tuple[int, int], str] = field(default_factory=dict)
    # Formula cells that should have a saved result.
    formulas: set[tuple[int, int]] = field(default_factory=set)


class Archive:
    def __init__(self, content: bytes) -> None:
        try:
            self.zip = zipfile.ZipFile(io.BytesIO(content))
        except (zipfile.BadZipFile, NotImplementedError, ValueError):
            raise UnreadableFile(_NOT_XLSX) from None
        unpacked = self.unpacked = sum(member.file_size for member in self.zip.infolist())
        if unpacked > min(_MAX_UNPACKED, max(_ALWAYS_ALLOWED, _MAX_COMPRESSION * len(content))):
            raise UnreadableFile(
                f"the workbook unpacks to {unpacked:,} bytes, and the limit is 512 MiB "
                f"or {_MAX_COMPRESSION} times its size: split it, or save it as CSV"
            )
        # Reading each part to its end verifies the declared sizes that were summed above.
        for name in set(self.zip.namelist()):
            self._parse(name, None)
        targets = {
            link.get("Id"): posixpath.normpath(posixpath.join("/xl", link.get("Target", "")))[1:]
            for link in self._elements("xl/_rels/workbook.xml.rels", "Relationship")
        }
        sheets = self._elements("xl/workbook.xml", "sheet")
        self.parts = {sheet.get("name"): targets.get(sheet.get("id"), "") for sheet in sheets}
        named = [part for part in self.parts.values() if part]
        if len(set(named)) < len(named):
            raise UnreadableFile(_NOT_XLSX)
        self._empty_cells_left = _MAX_EMPTY_CELLS
        codes = self._number_formats() if "xl/styles.xml" in self.zip.namelist() else {}
        self.widths = {style: len(code) for style, code in codes.items() if re.fullmatch("0{2,40}", code)}
        self.currencies = {style: _currency_in(code) for style, code in codes.items()}

    def scan(self, sheet: str) -> SheetDetails:
        scan = _SheetScanner(self.widths, self.currencies)
        self._parse(self.parts.get(sheet, ""), scan)
        limit = min(_MAX_CELLS, self._empty_cells_left + 10 * scan.filled)
        if scan.height * scan.width > limit:
            raise UnreadableFile(
                f"sheet {sheet!r} spans {scan.height:,} rows and {scan.width:,} columns, "
                f"over its limit of {limit:,} cells: delete stray cells far out, or save it as CSV"
            )
        self._empty_cells_left -= max(0, scan.height * scan.width - 10 * scan.filled)
        return scan.details

    def _number_formats(self) -> dict[str, str]:
        """The number format of each cell style, such as 000000."""
        formats = _DOLLAR_FORMATS | {
            each.get("numFmtId", ""): each.get("formatCode", "")
            for each in self._elements("xl/styles.xml", "numFmt")
        }
        styles = self._elements("xl/styles.xml", "xf", within="cellXfs")
        return {str(index): formats.get(style.get("numFmtId", ""), "") for index, style in enumerate(styles)}

    def _elements(self, part: str, name: str, within: str | None = None) -> Iterator[Attributes]:
        collector = _Collector(name, within)
        self._parse(part, collector)
        return iter(collector.found)

    def _parse(self, part: str, handler: Handler | None) -> None:
        try:
            with self.zip.open(part) as stream:
                for _ in (
                    parse(stream, handler, Settings()) if handler else iter(lambda: stream.read(1 << 20), b"")
                ):
                    pass
        except (KeyError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError):
            raise UnreadableFile(_NOT_XLSX) from None


class _Collector(Handler):
    def __init__(self, name: str, within: str | None) -> None:
        self.name, self.within = name, within
        self.inside = within is None
        self.found: list[Attributes] = []

    def start(self, name: str, attributes: Attributes, line: int) -> None:
        if name == self.within:
            self.inside = True
        elif name == self.name and self.inside:
            self.found.append(attributes)

    def end(self, name: str) -> None:
        if name == self.within:
            self.inside = False


class _SheetScanner(Handler):
    def __init__(self, widths: dict[str, int], currencies: dict[str, str | None]) -> None:
        self.widths, self.currencies = widths, currencies
        self.details = SheetDetails()
        self.cell: Attributes = {}
        self.y = self.x = -1
        self.height = self.width = self.filled = 0

    def start(self, name: str, attributes: Attributes, line: int) -> None:
        if name == "c":
            self.cell = attributes
            self.x += 1
            if address := _ADDRESS.fullmatch(attributes.get("r", "")):
                self.y, self.x = int(address[2]) - 1, _column_index(address[1])
        elif name == "row":
            self.y, self.x = int(attributes.get("r", self.y + 2)) - 1, -1
        elif name in ("v", "is", "f"):
            self.height, self.width = max(self.height, self.y + 1), max(self.width, self.x + 1)
            self.filled += 1
            if name == "f" and self.cell.get("t") != "str":
                self.details.formulas.add((self.y, self.x))
            style = self.cell.get("s", "0")
            if width := self.widths.get(style):
                self.details.padded[self.y, self.x] = width
            if currency := self.currencies.get(style):
                self.details.currencies[self.y, self.x] = currency


def _currency_in(number_format: str) -> str | None:
    parts = _FORMAT_PART.findall(number_format[:255].replace("\\", ""))
    return next(filter(None, (currency_of("".join(part).strip()) for part in parts)), None)


def _column_index(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1
