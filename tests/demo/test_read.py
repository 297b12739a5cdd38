"""`postroad demo read`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from postroad import PostroadError
from postroad.cli.commands import app
from postroad.demo.retail.documents import edifact, tables, ubl
from postroad.demo.retail.documents.model import OrderLine, Reading
from postroad.demo.simulation import supplier_documents
from postroad.endpoints import File


@pytest.fixture
def read(tmp_path):
    """Returns the orders as {order: [(item, quantity, status)]}, the exit code and standard error."""

    def run(name, content, *options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        done = CliRunner().invoke(app, ["demo", "read", str(tmp_path / name), *options])
        if isinstance(done.exception, PostroadError):
            return {}, 1, str(done.exception)
        assert done.exception is None or isinstance(done.exception, SystemExit), done.exception
        orders = {}
        for each in json.loads(done.stdout or "[]"):
            assert [*each] == ["order", "lines"]
            orders[each["order"]] = [(it["item"], it["quantity"], it["status"]) for it in each["lines"]]
        return orders, done.exit_code, done.stderr

    return run


def ordrsp(*segments):
    body = "'".join(segments)
    count = body.count("'") + 3
    return f"UNB+UNOC:3+S+R+300101:0900+1'UNH+1+ORDRSP:D:96A:UN'{body}'UNT+{count}+1'UNZ+1+1'"


def response(*lines, heading="<OrderReference><ID>A</ID></OrderReference>"):
    body = "".join(f"<OrderLine>{line}</OrderLine>" for line in lines)
    return f"<OrderResponse>{heading}{body}</OrderResponse>"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("OrderResponse-2.1", {"34": [(None, None, "accepted"), (None, None, "rejected")]}),
        ("OrderResponseSimple-2.0", {"AEG012345": []}),
        ("OrderResponseSimple-2.1", {"34": []}),
    ],
)
def test_the_oasis_responses(read, shared_data, name, expected):
    content = (shared_data / f"ubl/oasis/UBL-{name}-Example.xml").read_bytes()
    assert read("a.xml", content)[:2] == (expected, 0)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("edifact/ordrsp_d96a_full.edi", "UNT counts 14 segments, but there are 15"),
        ("edifact/ordrsp_d10a_energy.edi", "UNT counts 17 segments, but there are 31"),
        ("edifact/ordrsp_d96a_missing_bgm.edi", "no BGM"),
        ("edifact/desadv_d96a_full.edi", "DESADV, where ORDRSP belongs"),
        ("ubl/oasis/UBL-Order-2.1-Example.xml", "Order, where an OrderResponse belongs"),
    ],
)
def test_public_files_are_refused_with_their_true_fault(read, shared_data, name, fault):
    orders, code, said = read(name.rpartition("/")[2], (shared_data / name).read_bytes())
    assert (orders, code) == ({}, 1) and fault in said


def test_the_public_ordrsp_files_once_corrected(read, shared_data):
    full = (shared_data / "edifact/ordrsp_d96a_full.edi").read_bytes().replace(b"UNT+14", b"UNT+15")
    lines = [("4006381333931", 100, "accepted"), ("4006381333948", 75, "accepted")]
    assert read("a.edi", full) == ({"PO12345": lines}, 0, "")
    energy = (shared_data / "edifact/ordrsp_d10a_energy.edi").read_bytes().partition(b"UNT+")[0]
    energy += b"UNT+31+9IMX20YSP0009'UNZ+1+DAREFNR0000001'"
    assert read("a.edi", energy) == ({"00001672": [("9900010000649", 1, None)]}, 0, "")


@pytest.mark.parametrize(
    ("function", "line", "expected"),
    [
        (4, "LIN+1+5+007:EN", ("007", None, "accepted")),
        (4, "LIN+1+5+007:EN'QTY+21:10", ("007", 10, "accepted")),
        (4, "LIN+1+2+007:EN'QTY+21:10", ("007", None, "rejected")),
        (4, "LIN+1+7+007:EN'QTY+21:10'QTY+113:0", ("007", 0, "rejected")),
        (4, "LIN+1+3+007:EN'QTY+21:10'QTY+113:2,5", ("007", 2.5, "changed")),
        (4, "LIN+1+6+007:EN'QTY+12:4'QTY+21:10'QTY+83:6", ("007", 4, "changed")),
        (4, "LIN+1+6+007:EN'QTY+21:10'QTY+182:3", ("007", 7, "changed")),
        (4, "LIN+1+6+007:EN'QTY+21:10'SCC+1'QTY+113:4'SCC+1'QTY+113:5", ("007", 9, "changed")),
        (4, "LIN+1+6+007:EN'QTY+113:9'SCC+1'QTY+113:4'SCC+1'QTY+113:5", ("007", 9, "changed")),
        (4, "LIN+1+5'PIA+5+007:SA", ("007", None, "accepted")),
        (4, "LIN+1++007:EN'QTY+21:10", ("007", 10, None)),
        (29, "LIN+1++007:EN'QTY+21:10'QTY+113:8", ("007", 8, "changed")),
        (27, "LIN+1++007:EN'QTY+21:10", ("007", None, "rejected")),
        ("9+RE", "LIN+1++007:EN'QTY+21:10", ("007", None, "rejected")),
    ],
)
def test_what_an_ordrsp_line_means(read, function, line, expected):
    assert read("a.edi", ordrsp(f"BGM+231+R+{function}", "RFF+ON:A", line)) == ({"A": [expected]}, 0, "")


def test_the_order_number_may_stand_only_on_the_lines(read):
    content = ordrsp("BGM+231+R+4", "LIN+1+5+007:EN'RFF+ON:A:3", "LIN+2+7+008:EN'RFF+ON:B")
    assert read("a.edi", content)[0] == {"A": [("007", None, "accepted")], "B": [("008", None, "rejected")]}
    line = "<LineItem><LineStatusCode>5</LineStatusCode></LineItem>"
    reference = "<OrderLineReference><OrderReference><ID>B</ID></OrderReference></OrderLineReference>"
    assert read("a.xml", response(line + reference, heading=""))[0] == {"B": [(None, None, "accepted")]}


def test_a_rejection_without_lines_says_so(read):
    orders, code, said = read("a.edi", ordrsp("BGM+231+R+27", "RFF+ON:A"))
    assert (orders, code) == ({"A": []}, 0) and "rejected as a whole" in said


@pytest.mark.parametrize(
    ("code", "expected"),
    [("5", (4, "accepted")), ("Revised", (4, "changed")), ("7", (None, "rejected")), ("", (4, None))],
)
def test_what_a_ubl_line_means(read, code, expected):
    item = "<Item><SellersItemIdentification><ID> 007 </ID></SellersItemIdentification></Item>"
    line = f"<LineItem><LineStatusCode>{code}</LineStatusCode><Quantity>4.0</Quantity>{item}</LineItem>"
    assert read("a.xml", response(line))[0] == {"A": [("007", *expected)]}


@pytest.mark.parametrize(
    ("whole", "code", "quantity", "expected"),
    [
        ("CA", "1", "4", (4, "changed")),
        ("CA", "3", "4", (4, "changed")),
        ("CA", "5", "", (None, "accepted")),
        ("CA", "7", "4", (None, "rejected")),
        ("CA", "42", "4", (4, "accepted")),
        ("CA", "42", "0", (None, "accepted")),
        ("RE", "42", "", (None, "accepted")),
        ("AP", "", "4", (4, "accepted")),
        ("RE", "", "4", (None, "rejected")),
        ("AB", "", "4", (None, None)),
    ],
)
def test_what_peppols_codes_mean(read, whole, code, quantity, expected):
    heading = f"<OrderResponseCode>{whole}</OrderResponseCode><OrderReference><ID>A</ID></OrderReference>"
    line = f"<LineItem><Quantity>{quantity}</Quantity><LineStatusCode>{code}</LineStatusCode></LineItem>"
    assert read("a.xml", response(line, heading=heading)) == ({"A": [(None, *expected)]}, 0, "")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("order,item,quantity,status\nЖ-ü,007,2.5,changed\n", []),
        ("\ufeffWeek 5;;;\r\n;;;\r\n Status ;ITEM;Order;Quantity\r\n\r\nChanged;007;Ж-ü;2,5\r\n", []),
        (
            "order\titem\tMenge\tstatus\nЖ-ü\t007\t2,500\tchanged\n".encode("utf-16"),
            ["--encoding=utf-16", "--decimal=,", "--column=quantity=Menge"],
        ),
    ],
)
def test_tables_as_people_save_them(read, content, options):
    assert read("a.CSV", content, *options) == ({"Ж-ü": [("007", 2.5, "changed")]}, 0, "")


def test_a_bad_row_is_named_and_the_others_are_printed(read):
    orders, code, said = read("a.csv", "order,item,quantity\nA,007,many\nA,008,-1\nA,009,3\n")
    assert (orders, code) == ({"A": [("009", 3, None)]}, 1)
    assert 'a.csv, row 2, column "quantity"' in said and "a.csv, row 3" in said


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "order;item;quantity\nA;007;1.234\n", "decimal"),
        ("a.csv", "order,item,quantity\nЖ,007,1\n".encode("cp1251"), "encoding"),
        ("a.csv", "order,item\nA,007\n", "quantity"),
        ("a.csv", "order,item,quantity,status\nA,007,1,perhaps\n", "perhaps"),
        ("a.csv", "order,item,quantity\nA\0,007,1\n", "row 2: the order is 'A\\x00'"),
        ("a.csv", "order,item,quantity,version\nA,007,1,0\n", "count versions from 1"),
        ("a.csv", "order,item,quantity\n", "no confirmation"),
        ("a.edi", ordrsp("BGM+231+R+29", "RFF+ON:A", "LIN+1+5+007:EN")[:-20], "refused whole"),
        ("a.edi", ordrsp("BGM+231+R+29", "RFF+ON:A", "LIN+1+99+007:EN"), "'99'"),
        ("a.edi", ordrsp("BGM+231+R+29", "RFF+ON:A", "RFF+ON:B", "LIN+1+5+007:EN"), "several orders"),
        ("a.xml", response("<LineItem><Quantity>1,000</Quantity></LineItem>"), "'1,000'"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY a "b">]><OrderResponse>&a;</OrderResponse>', "entit"),
        ("a.txt", "order,item,quantity\nA,007,1\n", "format"),
    ],
)
def test_refusals_name_their_cause(read, name, content, cause):
    orders, code, said = read(name, content)
    assert (orders, code) == ({}, 1) and cause in said


@given(st.dictionaries(st.from_regex(r"\A[0-9]{3,13}\Z"), st.integers(0, 12), min_size=1, max_size=5))
def test_all_four_formats_promise_the_same(units):
    ordered = dict.fromkeys(units, 12)
    for name, write, reader in (
        ("a.edi", supplier_documents.ordrsp, edifact),
        ("a.xml", supplier_documents.order_response, ubl),
        ("a.csv", supplier_documents.csv, tables),
        ("a.xlsx", supplier_documents.excel, tables),
    ):
        file = File(name, write("1-1", 1, ordered, units))
        [read] = Reading.of(file, reader.read_confirmations).confirmations
        lines = [OrderLine(number, item, 12) for number, item in enumerate(units, 1)]
        promised = {it.item: said.promised(it) for it in lines for said in read.lines if said.answers(it)}
        assert promised == units or (read.status == "rejected" and not any(units.values()))
