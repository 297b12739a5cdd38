import io
from dataclasses import dataclass, make_dataclass
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from postroad.formats import read_records

FORMATS = ["csv", "excel", "xml"]


def workbook(*rows, number_formats=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for row, number_format in enumerate(number_formats, 2):
        book.active.cell(row, 1).number_format = number_format
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def prices(content, model, **options):
    return [record.problem or record.message.price for record in read_records(content, model, **options)]


def column(texts, format="csv", annotation=Decimal, **options):
    """The value or the problem of each text, when they stand in one column."""
    if format == "excel":
        content = workbook(["price"], *([text] for text in texts))
    elif format == "xml":
        content = f"<rows>{''.join(f'<row><price>{text}</price></row>' for text in texts)}</rows>".encode()
    else:
        content = "".join(f"1;{text}\n" for text in ["price", *texts]).encode()
    return prices(content, make_dataclass("Row", [("price", annotation)]), format=format, **options)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("expected", "texts"),
    [
        ("1250.00", ["£1,250.00", "1.250,00 €", "1\u202f250,00\u00a0€", "EUR1250.00", "1.250,- €"]),
        ("1250.00", ["CHF 1'250.00", "Fr. 1'250.\u2013", "R$ 1.250,00", "1 250,00 zł", "kr. 1.250,00"]),
        ("19.99", ["$19.99", "19.99 USD", "US$ 19.99", "$19.99 USD", "+$19.99", "Fr.19.99"]),
        ("-5", ["-$5", "$-5", "($5)", "$ (5)", "(5) €", "(5)", "5-", "5- €", "\u22125 €", "- EUR 5"]),
        ("0.50", ["$.50"]),
        ("0", ["$ -", "-   €"]),
        ("125000.50", ["₹1,25,000.50"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_amount_is_read_as_its_number(format, expected, texts):
    assert {text: str(column([text], format)[0]) for text in texts} == dict.fromkeys(texts, expected)


def test_an_amount_fits_an_int_or_a_float_and_stays_text_in_a_str():
    whole, fraction = column(["£1,250.00", "£0.50"], annotation=int)
    assert whole == 1250 and "whole number" in fraction
    assert column(["($19.99)"], annotation=float) == [-19.99]
    assert column(["$5", "£5"], annotation=str) == ["$5", "£5"]


@pytest.mark.parametrize(
    "text",
    ["5 PCS", "5 KGS", "50¢", "5%", "$5k", "$5M", "$", "-", "(-5)", "-$-5", "(5", "€5 USD", "$5 EUR", "$5-6"],
)
def test_a_unit_or_a_doubtful_sign_is_not_dropped(text):
    assert "is not a number" in column([text])[0]


@pytest.mark.parametrize("format", FORMATS)
def test_a_currency_does_not_tell_the_decimal_mark(format):
    for text in ("$1,250", "1.250 €"):
        assert "could be" in column([text], format)[0]
    assert column(["€1,250", "€19.99"], format) == [1250, Decimal("19.99")]
    assert column(["$1,250", "$19,99"], format) == [Decimal("1.25"), Decimal("19.99")]
    assert column(["1.250 €"], format, decimal=",") == [1250]


@pytest.mark.parametrize("format", FORMATS)
def test_two_currencies_refuse_every_amount_of_their_column(format):
    named = ["two currencies, $ and GBP" in each for each in column(["7", "$5", "$6", "£5"], format)]
    assert named == [True] * 4
    assert "two currencies, $ and USD" in column(["$5", "US$5"], format)[0]
    assert column(["7", "€5", "6 EUR"], format) == [7, 5, 6]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("first", ["$1", "1"])
def test_a_second_currency_after_the_sample_is_refused(format, first):
    *read, other, last = column([first] * 1100 + ["$1", "£2", "$3"], format, int)
    assert (set(read), last) == ({1}, 3)
    assert "two currencies, $ and GBP" in other


def test_each_column_has_its_own_currency():
    money = make_dataclass("Money", [("amount", Decimal)])
    nested = make_dataclass("Row", [("price", money), ("cost", money)])
    xml = "<row><price><amount>$5</amount></price><cost><amount>€4</amount></cost></row>"
    assert prices(xml.encode(), nested, format="xml") == [money(5)]
    flat = make_dataclass("Row", [("price", Decimal), ("cost", Decimal)])
    assert prices("price,cost\n$5,€4".encode(), flat, format="csv") == [5]


@dataclass
class Offer:
    price: int


@pytest.mark.parametrize(
    ("other", "currency"),
    [
        ('"$"#,##0.00_);("$"#,##0.00)', "$"),
        ("[$£-809]#,##0.00", "GBP"),
        ("[Red]#,##0\\ \\z\\ł", "PLN"),
        ("#,##0.00\\ [$CHF]", "CHF"),
    ],
)
def test_a_currency_that_only_a_number_format_shows_counts_too(other, currency):
    rows = ["price", "currency"], [5, "EUR"], [6, currency]
    content = workbook(*rows, number_formats=['#,##0.00\\ "€"', other])
    assert [f"EUR and {currency}" in each for each in prices(content, Offer, format="excel")] == [True, True]
    with_currency = make_dataclass("Row", [("price", int), ("currency", str)])
    assert prices(content, with_currency, format="excel") == [5, 6]


def test_a_currency_that_only_an_xml_attribute_shows_counts_too():
    def rows(*currencies):
        each = (f'<row><price currencyID="{code}">1.250</price></row>' for code in currencies)
        return f"<rows>{''.join(each)}</rows>".encode()

    plain = make_dataclass("Row", [("price", Decimal)])
    assert prices(rows("EUR", "eur"), plain, format="xml") == [Decimal("1.25")] * 2
    assert ["EUR and USD" in each for each in prices(rows("EUR", "USD"), plain, format="xml")] == [True] * 2
    money = make_dataclass("Money", [("value", Decimal), ("currency_id", str)])
    read = prices(rows("EUR", "USD"), make_dataclass("Row", [("price", money)]), format="xml")
    assert read == [money(Decimal("1.25"), "EUR"), money(Decimal("1.25"), "USD")]


def test_a_locale_or_padding_in_a_number_format_is_no_currency():
    content = workbook(["price"], [5], [6], [7], number_formats=["[$£-809]0", "[$-409]0", "#,##0\\ _€"])
    assert prices(content, Offer, format="excel") == [5, 6, 7]


SIGNS = {"$": "$", "£": "GBP", "GBP": "GBP", "€": "EUR", "EUR": "EUR", "zł": "PLN", "": None}
POSITIVE = ["{sign}{gap}{number}", "{number}{gap}{sign}"]
NEGATIVE = [*(form.format(each) for form in ("-{}", "({})") for each in POSITIVE), "{sign}{gap}-{number}"]


@settings(derandomize=True, deadline=None)
@given(
    st.data(), st.sampled_from([",.", ".,", "\u00a0,", "'."]), st.sets(st.sampled_from([*SIGNS]), min_size=1)
)
def test_a_column_is_read_exactly_or_refused_with_its_cause(data, marks, signs):
    texts, values = [], []
    for sign in sorted(signs):
        value = Decimal(data.draw(st.integers(-(10**12), 10**12))).scaleb(-data.draw(st.integers(0, 3)))
        number = f"{abs(value):,}".translate(str.maketrans(",.", marks))
        form = data.draw(st.sampled_from(NEGATIVE if value < 0 else POSITIVE))
        texts.append(
            form.format(sign=sign, gap=data.draw(st.sampled_from(["", " ", "\u00a0"])), number=number)
        )
        values.append(value)
    if len({SIGNS[sign] for sign in signs} - {None}) > 1:
        assert all("two currencies" in each for each in column(texts))
    else:
        assert column(texts, decimal=marks[1]) == values
        assert all(
            read == value or "could be" in read for read, value in zip(column(texts), values, strict=True)
        )
