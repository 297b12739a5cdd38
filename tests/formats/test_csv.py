import enum
import io
import json
import tracemalloc
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal, get_type_hints
from uuid import UUID, uuid4

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.formats import (
    ReadSettings,
    UnreadableFile,
    read_messages,
    read_records,
    to_csv,
    to_json,
)
from postroad.formats.records import Settings


@dataclass
class Line:
    order_id: str
    item: str
    quantity: int
    price: Decimal | None = None
    due: date | None = None


class Status(enum.Enum):
    ACCEPTED = "A"


CLEAN = """order_id,item,quantity,price,due
Заказ,00123,1200,1234.50,2030-01-31
Größe,7,5,1.250,2030-02-03
"""
LINES = [
    Line("Заказ", "00123", 1200, Decimal("1234.50"), date(2030, 1, 31)),
    Line("Größe", "7", 5, Decimal("1.250"), date(2030, 2, 3)),
]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "german": GERMAN,
    "thousands": GERMAN.replace("1200", "1.200").replace("1234,", "1\u00a0234,"),
    "stated separator": "sep=;\n" + GERMAN,
    "headings": CLEAN.replace("order_id,item", " Order ID ,ITEM"),
    "title": 'Item\n"Weekly" report, week 5\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("Größe", "order_id,item,quantity,price,due\nGröße"),
    "joined end to end": "".join(
        f'\ufeff"order_id",item ,quantity,price,due\n{row}\n' for row in CLEAN.splitlines()[1:]
    ),
    "day first": CLEAN.replace("2030-01-31", "31.01.2030").replace("2030-02-03", "03.02.2030"),
    "month first": CLEAN.replace("2030-01-31", "1/31/2030").replace("2030-02-03", "2/3/2030"),
    "guarded zeros": CLEAN.replace("00123", '="00123"'),
    "separate accents": CLEAN.replace("ö", "o\u0308"),
}


def read(text, message=Line, **options):
    return list(read_records(text.encode(), message, format="csv", **options))


def cell(annotation, text, **options):
    (record,) = read(f"id;value\n1;{text}\n", make_dataclass("Row", [("value", annotation)]), **options)
    return record.problem or record.message.value


def test_csv_spectrum(shared_data):
    paths = sorted((shared_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        assert [json.loads(record.body) for record in read_records(path)] == expected, path.name


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resaved_file_reads_as_the_clean_one(variant):
    records = read(VARIANTS[variant])
    assert [record.message for record in records] == LINES
    assert [record.body for record in records] == [record.body for record in read(CLEAN)]


def test_with_no_class_the_cells_are_text():
    assert [record.body for record in read("Prices\n\na;b\n1,5;2,5\n", None)] == [b'{"a":"1,5","b":"2,5"}']


@pytest.mark.parametrize(
    ("annotation", "text", "options", "expected"),
    [
        (int, "12.0", {}, 12),
        (int, "\u22121 000", {}, -1000),
        (int, "1,234,567", {}, 1234567),
        (int, "1.234", {"decimal": ","}, 1234),
        (Decimal, "1.234", {"decimal": "."}, Decimal("1.234")),
        (Decimal, "0,125", {}, Decimal("0.125")),
        (Decimal, "1'234.5", {}, Decimal("1234.5")),
        (float, "1,5E+03", {}, 1500.0),
        (int, "1.200E+03", {}, 1200),
        (Decimal, "\uff11\uff12\uff0e\uff15", {}, Decimal("12.5")),
        (bool, "Yes", {}, True),
        (int | None, "", {}, None),
        (date, "01/02/2030", {"date_order": "mdy"}, date(2030, 1, 2)),
        (date, "01.02.30", {"date_order": "dmy"}, date(2030, 2, 1)),
        (date, "05/05/2030", {}, date(2030, 5, 5)),
        (date, "2030/2/1", {"date_order": "dmy"}, date(2030, 2, 1)),
        (date, "1 Feb 2030", {}, date(2030, 2, 1)),
        (date, "February 1, 2030", {}, date(2030, 2, 1)),
        (date, "20300201", {}, date(2030, 2, 1)),
        (date, "2030-02-01 00:00:00", {}, date(2030, 2, 1)),
        (datetime, "2030-02-01T09:30:00Z", {}, datetime(2030, 2, 1, 9, 30, tzinfo=UTC)),
        (datetime, "1/31/2030 12:05 AM", {}, datetime(2030, 1, 31, 0, 5)),
        (time, "9:30 pm", {}, time(21, 30)),
        (Status, "accepted", {}, Status.ACCEPTED),
        (Literal["on hold", 2], "On Hold", {}, "on hold"),
        (list[int], "[1, 2]", {}, [1, 2]),
    ],
)
def test_a_cell_takes_its_fields_type(annotation, text, options, expected):
    assert cell(annotation, text, **options) == expected


@pytest.mark.parametrize(
    ("annotation", "text", "options", "cause"),
    [
        (Decimal, "1.234", {}, "could be 1.234 or 1234: .*`decimal`"),
        (int, "1,000", {}, "`decimal`"),
        (Decimal, "12.5", {"decimal": ","}, "`decimal`"),
        (date, "01/02/2030", {}, r"2030-02-01 \(dmy\) or 2030-01-02 \(mdy\).*`date_order`"),
        (date, "31/01/30", {}, "`date_order`"),
        (date, "31/01/2030", {"date_order": "mdy"}, "not a date"),
        (date, "47514", {}, "serial number"),
        (date, "2030-02-01 09:30", {}, "time of day"),
        (int, "2.5", {}, "whole number"),
        (int, "1_000", {}, "not a number"),
        (int, "9" * 5000, {}, "not a number"),
        (Decimal, "1,2,3", {}, "not a number"),
        (Decimal, "NaN", {}, "not a number"),
        (float, "1e999", {}, "too large"),
        (int, "", {}, "empty"),
        (str, "#N/A", {}, "spreadsheet error"),
        (str, "4.00638E+12", {}, "rounded"),
        (Status, "B", {}, "write A"),
        (Literal["a+"], "A-", {}, "choices"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_ambiguous_or_bad_cell_is_refused_with_its_cause(annotation, text, options, cause):
    with pytest.raises(InvalidMessage, match=f'row 2, column "value": .*{cause}'):
        model = make_dataclass("Row", [("value", annotation)])
        list(read_messages(f"id;value\n1;{text}".encode(), model, format="csv", **options))


def test_cells_that_disagree_settle_nothing():
    records = read("order_id;item;quantity;price\na;b;1;1.5\na;b;1;1,5\na;b;1;1.500\n")
    assert [record.problem is None for record in records] == [True, True, False]


@pytest.mark.parametrize(
    ("row", "place", "cause"),
    [
        ("a,b,many,,", 'row 2, column "quantity"', "not a number"),
        ("a,b,1,12,5,", "row 2", "5 cells and this row 6"),
        ("a,b,1", "row 2", "5 cells and this row 3"),
        ('a,"b,1,,', "row 2", "quote"),
        ("Total,x,1205,,", "row 2", "totals"),
        ("a," + "b" * 140_000 + ",1,,", "row 2", "131,072 characters"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_row_is_named_and_kept_and_the_rest_go_on(row, place, cause):
    bad, *rest = read(CLEAN.replace("\n", f"\n{row}\n", 1))
    assert (bad.place, bad.raw) == (place, row.encode())
    assert cause in bad.problem
    assert [(record.number, record.message) for record in rest] == [(3, LINES[0]), (4, LINES[1])]


def test_columns_are_named_by_setting():
    text = CLEAN.replace("quantity", "Menge")
    with pytest.raises(UnreadableFile, match=r"'quantity'; row 1 has .*'Menge'.*`columns`"):
        read(text)
    assert [record.message for record in read(text, columns={"quantity": "menge"})] == LINES
    with pytest.raises(UnreadableFile, match="'Preis'"):
        read(CLEAN, columns={"price": "Preis"})
    with pytest.raises(DeclarationError, match="field names"):
        read(text, columns={"Menge": "quantity"})
    with pytest.raises(UnreadableFile, match="columns 2 and 5"):
        read(CLEAN.replace("due", "Item"))


def test_another_encoding_needs_its_setting():
    data = CLEAN.replace("Größe", "Размер").encode("cp1251")
    with pytest.raises(UnreadableFile, match="`encoding`"):
        list(read_records(data, Line, name="a.CSV"))
    lines = read_messages(data, Line, name="a.CSV", encoding="cp1251")
    assert [line.order_id for line in lines] == ["Заказ", "Размер"]


@pytest.mark.parametrize("setting", [None, "cp1252"])
@pytest.mark.parametrize("actual", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_tells_the_encoding(actual, setting):
    assert list(read_messages(f"\ufeff{CLEAN}".encode(actual), Line, format="csv", encoding=setting)) == LINES


@pytest.mark.parametrize("options", [{"encoding": "nope"}, {"decimal": ";"}, {"separator": "tab"}])
def test_a_wrong_setting_is_named(options):
    with pytest.raises(DeclarationError, match=f"`{next(iter(options))}`"):
        read(CLEAN, **options)


def test_structs_and_pydantic_models_are_validated():
    class Struct(msgspec.Struct, rename="camel"):
        unit_count: Annotated[int, msgspec.Meta(gt=0)]

    class Model(pydantic.BaseModel):
        unit_count: int = pydantic.Field(gt=0, alias="unitCount")

    for model in (Struct, Model):
        good, bad = read("Unit count\n2\n0\n", model)
        assert (good.message.unit_count, good.body) == (2, b'{"unitCount":2}')
        assert bad.place == 'row 3, column "Unit count"'
        assert to_csv([good.message]) == b"unitCount\r\n2\r\n"


def test_an_empty_export_is_refused_but_a_bare_header_is_not():
    with pytest.raises(UnreadableFile, match="no header"):
        read("\n")
    assert read("order_id,item,quantity\n") == []


def test_a_random_default_does_not_change_the_body():
    model = make_dataclass("Row", [("n", int), ("id", UUID, field(default_factory=uuid4))])
    assert read("n\n1", model)[0].body == read("n\n1", model)[0].body


def test_memory_does_not_grow_with_the_file():
    stream = io.BytesIO(b"order_id,item,quantity\n" + (b"x" * 200 + b",b,1\n") * 20_000)
    tracemalloc.start()
    try:
        assert sum(record.problem is None for record in read_records(stream, Line, format="csv")) == 20_000
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_file_for_a_program_has_its_text_unescaped_and_its_dates_as_asked():
    lines = [Line("+49 30 1", "-", 1, Decimal("-1.50"), date(2030, 2, 1)), Line("=", "@", 2)]
    written = to_csv(lines, separator=";", decimal=",", date_format="%d.%m.%Y", escape_formulas=False)
    assert written.splitlines()[1:] == [b"+49 30 1;-;1;-1,50;01.02.2030", b"=;@;2;;"]


def test_written_text_cannot_run_as_a_formula():
    lines = [Line("=1+1", "\t@x", -5, Decimal("-1.5"))]
    written = to_csv(lines, separator=";", decimal=",", columns={"due": "+Due"})
    assert written == b"order_id;item;quantity;price;'+Due\r\n'=1+1;'\t@x;-5;-1,5;\r\n"


texts = st.text("ab0é'=+-@\",;\n\r ", min_size=1).filter(lambda text: text == text.strip())
prices = st.none() | st.decimals(-(10**9), 10**9, places=3)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(Line, texts, texts, st.integers(), prices, st.none() | st.dates()), min_size=1, max_size=3
    ),
    st.sampled_from([",.", ";,", "\t.", ",,"]),
)
def test_what_is_written_reads_back(lines, marks):
    written = to_csv(lines, separator=marks[0], decimal=marks[1])
    assert list(read_messages(written, Line, format="csv", decimal=marks[1])) == lines
    assert list(read_messages(to_json(lines), Line)) == lines
    assert list(read_messages(to_json(lines, lines=True), Line)) == lines


def test_the_typed_keywords_are_the_settings():
    assert get_type_hints(ReadSettings) == get_type_hints(Settings)


@pytest.mark.parametrize(
    ("last", "is_totals"), [("Total,3.5", True), ("Grand total:,3.50", True), ("Total,4", False)]
)
def test_a_full_row_is_one_of_totals_only_if_it_adds_up(last, is_totals):
    @dataclass
    class Price:
        item: str
        price: Decimal

    *_, record = read_records(f"item,price\na,1\nb,2.50\n{last}\n".encode(), Price, format="csv")
    assert ("totals" in (record.problem or "")) == is_totals
