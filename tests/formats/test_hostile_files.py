"""Small files that once took a reader minutes or gigabytes, or ended it with a stray error."""

import io
import json
import math
import sys
import zipfile
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from openpyxl import Workbook

from fuzz.workbooks import xls
from postroad.formats import UnreadableFile, calamine_process, edifact_reader, read_records, read_xml

ACCENTS = "\u0301\u0316" * 60_000


@dataclass
class Line:
    item: str
    count: int | None = None
    price: Decimal | None = None
    due: date | None = None
    unit: Literal["box"] | None = None
    sizes: list[float] = field(default_factory=list)


def read(content, format, message=Line):
    content = content.encode() if isinstance(content, str) else content
    return list(read_records(content, message, format=format))


def xlsx(*sheets, changes=()):
    """Each sheet is its cells by address. Each change replaces a text in all the parts."""
    book, saved, changed = Workbook(), io.BytesIO(), io.BytesIO()
    for cells in sheets:
        sheet = book.create_sheet()
        for address, value in cells.items():
            sheet[address] = value
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            part = old.read(name).decode()
            for before, after in changes:
                part = part.replace(before, after)
            new.writestr(name, part)
    return changed.getvalue()


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("sizes", "[1e999]", "is not JSON"),
        ("due", "1/1/1" + " " * 130_000 + "x\ny", "is not a date"),
        ("unit", f"a{ACCENTS}a", "not one of the choices"),
        ("item", f"a{ACCENTS}", "accents"),
    ],
    ids=["number", "date", "choice", "text"],
)
def test_a_hostile_cell_fails_only_its_row(column, cell, cause):
    other = "count" if column == "item" else "item"
    bad, good = read(f'{column},{other}\n"{cell}",1\n{"Total" * (column == "item")},2\n', "csv")
    assert cause in bad.problem and good.problem is None


def test_lines_that_each_reopen_a_quote_are_parsed_at_most_twice():
    lines = ['x","y'] * 30_000
    records = read("\n".join(["item,count", *lines]), "csv")
    assert len(records) == 2 and b"\n".join(each.raw for each in records).decode().split() == lines


def test_a_row_of_endless_lines_is_refused():
    with pytest.raises(UnreadableFile, match="a row is over the limit"):
        read('item\n"' + ("x" * 100_000 + '\n","') * 170, "csv")


def test_countless_columns_are_refused_without_a_class():
    with pytest.raises(UnreadableFile, match="16,384 columns"):
        read(",".join(map(str, range(16_385))), "csv", None)


def test_the_lines_after_a_long_json_record_keep_their_numbers():
    lines = [json.dumps({"item": "x" * 300_000}), *["{x", json.dumps({"item": "y" * 2000})] * 200]
    records = read("\n".join(lines), "json")
    assert [(each.number, each.raw or each.body) for each in records] == [
        (number, line.replace(" ", "").encode()) for number, line in enumerate(lines, 1)
    ]


@pytest.mark.parametrize("charset", ["punycode", "IDNA", "unicode_escape"])
def test_pythons_own_codecs_are_no_charsets(charset):
    event = {"specversion": "1.0", "id": "1", "source": "/", "type": "t", "data": "é"}
    [record] = read(json.dumps(event | {"datacontenttype": f"text/plain; charset={charset}"}), "json", None)
    assert "use charset=utf-8" in record.problem


def test_an_edifact_message_of_countless_elements_is_refused(monkeypatch):
    monkeypatch.setattr(edifact_reader, "_MAX_ELEMENTS", 100)
    with pytest.raises(UnreadableFile, match="16 MiB"):
        read(f"UNB+UNOA:3+A+B+1+1'UNH+1+X'FTX{'+' * 101}'UNT+3+1'UNZ+1+1'", "edifact", None)


def test_a_long_namespace_is_not_copied_into_each_name():
    children = "".join(f'<n:b{number} n:c="1"/>' for number in range(2000))
    root = read_xml(f'<a xmlns:n="{"u" * 1_000_000}">{children}</a>'.encode())
    assert (root.attrib, root[-1].tag, root[-1].attrib) == ({}, "b1999", {"c": "1"})


def test_default_attributes_apply_unless_they_multiply_the_document():
    def document(default, count):
        return f'<!DOCTYPE a [<!ATTLIST b c CDATA "{default}">]><a>{"<b/>" * count}</a>'.encode()

    assert read_xml(document("kg", 1))[0].attrib == {"c": "kg"}
    for hostile in document("x" * 50_000, 1000), document("x" * 200_000, 0):
        with pytest.raises(UnreadableFile, match="DOCTYPE"):
            read_xml(hostile)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on memory")
def test_a_small_workbook_cannot_take_a_gigabyte():
    with pytest.raises(UnreadableFile, match="too much memory"):
        read(xls({(0, 0): "item", (65_535, 255): 1.0}), "excel")


@pytest.mark.parametrize("script", ["exit 1", "echo '!'; cat"])
def test_a_reader_that_does_not_work_is_no_fault_of_the_workbook(monkeypatch, script):
    monkeypatch.setattr(calamine_process, "_COMMAND", ["sh", "-c", script])
    with pytest.raises(OSError, match="ended with status"):
        read(xls({(0, 0): "item"}), "excel")


def test_many_sheets_do_not_multiply_the_limits():
    with pytest.raises(UnreadableFile, match="stray cells"):
        read(xlsx({"XFD100": 1}, {"XFD100": 1}), "excel")
    with pytest.raises(UnreadableFile, match="no Excel workbook"):
        read(xlsx({"A1": "item"}, changes=[('r:id="rId2"', 'r:id="rId1"')]), "excel")


def test_a_cell_that_holds_no_finite_number_is_a_problem():
    heading = {(0, 0): "item", (0, 1): "count", (0, 2): "price"}
    rows = {(1, 0): "a", (1, 1): math.inf, (2, 0): "b", (2, 2): math.nan, (3, 0): "c", (3, 2): 1.5}
    *bad, good = read(xls(heading | rows), "excel")
    assert [(each.column, "#NUM!" in each.problem) for each in bad] == [("count", True), ("price", True)]
    assert good.message == Line("c", price=Decimal("1.5"))
