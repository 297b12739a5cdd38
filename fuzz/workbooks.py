"""The target for Excel. A change inside a zip archive fails its checksum, so an input lists the parts."""

import io
import struct
import zipfile
from datetime import date, time, timedelta

from openpyxl import Workbook

from fuzz import files
from fuzz.messages import Line
from fuzz.target import Target

_SEPARATOR = b"\n--\n"
_SECTOR, _FREE, _END, _TABLE = 512, -1, -2, -3


def _read(content: bytes) -> int:
    return files.read("excel", [Line], _zipped(content) if content.startswith(b"xl/") else content)


def _zipped(parts: bytes) -> bytes:
    """Each part is a line with its name, and then its content."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, _, content in (part.partition(b"\n") for part in parts.split(_SEPARATOR)):
            archive.writestr(zipfile.ZipInfo(name.decode("latin-1") or "part"), content)
    return stream.getvalue()


def _seeds() -> list[bytes]:
    book = Workbook()
    book.active.append(["Item", "Price", "Due", "Opens", "Lasts", "Urgent"])
    book.active.append([7, 1.5, date(2030, 1, 31), time(9, 30), timedelta(hours=1), True])
    book.active.append([None, "=1+1", "#N/A"])
    book.active.merge_cells("A2:A3")
    book.active["A2"].number_format, book.active["B2"].number_format = "000", "[$€-407]0.00"
    book.save(stream := io.BytesIO())
    with zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if name.startswith("xl/") and "theme" not in name]
        parts = _SEPARATOR.join(f"{name}\n".encode() + archive.read(name) for name in [*names, "_rels/.rels"])
    return [parts, _zipped(parts), xls({(0, 0): "Item", (0, 1): "Price", (1, 0): "007", (1, 1): 1.5})]


def xls(cells: dict[tuple[int, int], str | float]) -> bytes:
    """A workbook in the old format, with one small sheet. Cells are addressed by row and column, from 0."""

    def record(kind: int, layout: str = "", *values: object) -> bytes:
        return struct.pack(f"<HH{layout}", kind, struct.calcsize(f"<{layout}"), *values)

    def begin(part: int) -> bytes:
        return record(0x809, "HH12x", 0x600, part)

    def heading(sheet_at: int) -> bytes:
        return begin(5) + record(0x85, "IxxBxc", sheet_at, 1, b"A") + record(0x0A)

    sheet = b"".join(
        record(0x204, f"HHxxHx{len(value)}s", *place, len(value), value.encode())
        if isinstance(value, str)
        else record(0x203, "HHxxd", *place, value)
        for place, value in cells.items()
    )
    return _compound_file(heading(len(heading(0))) + begin(0x10) + sheet + record(0x0A))


def _compound_file(workbook: bytes) -> bytes:
    """The container of an .xls file: a header, the table of sectors, the directory, and 8 sectors of data."""

    def entry(name: str, kind: int, child: int, start: int, size: int) -> bytes:
        encoded = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBxiii36xiQ", encoded, len(encoded), kind, _FREE, _FREE, child, start, size)

    signature = bytes.fromhex("d0cf11e0a1b11ae1")
    header = struct.pack("<8s16x5H10x9i", signature, 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, _END, 0, _END, 0, 0)
    table = struct.pack("<10i", _TABLE, _END, *range(3, 10), _END)
    directory = entry("Root Entry", 5, 1, _END, 0) + entry("Workbook", 2, _FREE, 2, 8 * _SECTOR)
    sectors = header.ljust(_SECTOR, b"\xff"), table.ljust(_SECTOR, b"\xff"), directory.ljust(_SECTOR, b"\0")
    return b"".join(sectors) + workbook.ljust(8 * _SECTOR, b"\0")


EXCEL = Target(
    _read, _seeds, files.VALUES + ' XFD1048576 AAAAA1 4294967295 inlineStr t="d" t="e" t="s" NaN inf'
)
