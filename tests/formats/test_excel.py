import io
import zipfile
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import pytest
from openpyxl import Workbook

from postroad.formats import UnreadableFile, read_records

HEADER = ["Item", "Price", "Due"]


@dataclass
class Offer:
    item: str
    price: Decimal | None = None
    due: date | None = None


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book):
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def read(book, **options):
    return list(
        read_records(book if isinstance(book, bytes) else saved(book), Offer, name="a.xlsx", **options)
    )


def repacked(book, part, change):
    stream = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(saved(book))) as old,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == part else old.read(name))
    return stream.getvalue()


def test_cells_read_as_the_spreadsheet_shows_them():
    rows = [
        HEADER,
        [4006381333931, 1.234, date(2030, 1, 31)],
        [],
        ["007", 0.1 + 0.2, "31.01.2030"],
        [123, "2,5"],
    ]
    book = workbook([], [None, "Offers"], *([None, *row] for row in rows))
    book.active["B7"].number_format = "000000"
    assert [(record.number, record.message) for record in read(book, decimal=",")] == [
        (4, Offer("4006381333931", Decimal("1.234"), date(2030, 1, 31))),
        (6, Offer("007", Decimal("0.3"), date(2030, 1, 31))),
        (7, Offer("000123", Decimal("2.5"))),
    ]


def test_a_cell_merged_downwards_holds_for_its_rows():
    book = workbook(HEADER, ["a", 1], [None, 2], [None, 3])
    book.active.merge_cells("A2:A3")
    first, second, third = read(book)
    assert (first.message, second.message) == (Offer("a", 1), Offer("a", 2))
    assert third.place == 'row 4, column "Item"'


def test_a_record_whose_cells_all_span_two_rows_is_read_once():
    book = workbook(HEADER, ["a", 1], [], ["b", 2])
    for cells in "A2:A3", "B2:B3":
        book.active.merge_cells(cells)
    assert [record.message for record in read(book)] == [Offer("a", 1), Offer("b", 2)]


@pytest.mark.parametrize(
    ("row", "column", "cause"),
    [
        (["a", "#N/A"], "Price", "spreadsheet error #N/A"),
        (["a", "=1+1"], "Price", "no saved result"),
        (["a", "1,234"], "Price", "`decimal`"),
        (["a", date(2030, 1, 5)], "Price", "not a number"),
        ([123456789012345678, 1], "Item", "15 digits"),
    ],
)
def test_an_ambiguous_or_bad_cell_is_refused_and_the_rest_go_on(row, column, cause):
    bad, good = read(workbook(HEADER, row, ["b", 1.5]))
    assert (bad.number, bad.column) == (2, column)
    assert cause in bad.problem
    assert good.message == Offer("b", Decimal("1.5"))


def test_the_sheet_with_the_columns_is_chosen():
    book = workbook(["Cover page"])
    book.create_sheet("Empty")
    north = book.create_sheet("North")
    north.append(HEADER)
    north.append(["a"])
    assert read(book)[0].message == Offer("a")
    south = book.copy_worksheet(north)
    south.title, south["A2"] = "South", "b"
    with pytest.raises(UnreadableFile, match=r"'North' and 'South'.*`sheet`"):
        read(book)
    assert read(book, sheet="south")[0].message == Offer("b")
    with pytest.raises(UnreadableFile, match="no sheet 'West'"):
        read(book, sheet="West")
    south.sheet_state = "hidden"
    assert read(book)[0].message == Offer("a")


def test_an_oversized_archive_is_refused():
    bomb = repacked(workbook(HEADER), "xl/worksheets/sheet1.xml", lambda xml: xml + b" " * 20_000_000)
    with pytest.raises(UnreadableFile, match="unpacks to"):
        read(bomb)


def test_a_stray_cell_cannot_exhaust_memory():
    book = workbook(HEADER)
    book.active["XFD1048576"] = "x"
    with pytest.raises(UnreadableFile, match="stray cells"):
        read(book)


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda _: b"a,b\n", lambda xlsx: xlsx[:-200], lambda _: b"\xd0\xcf\x11\xe0"]
)
def test_what_is_no_workbook_is_refused(damage):
    with pytest.raises(UnreadableFile, match=r"\.xlsx"):
        read(damage(saved(workbook(HEADER))))
