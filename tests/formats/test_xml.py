from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.core.errors import InvalidMessage
from postroad.formats import UnreadableFile, read_messages, read_records, read_xml, to_xml


@dataclass
class Line:
    item: str
    quantity: Decimal


@dataclass
class Order:
    order_id: str
    due: date | None = None
    lines: list[Line] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


@dataclass
class UblDocument:
    id: str
    issue_date: date


def read(xml, message=Order, **options):
    return list(read_records(xml.encode(), message, format="xml", **options))


def test_every_public_ubl_document(shared_data):
    found = {}
    for path in (shared_data / "ubl" / "oasis").glob("*.xml"):
        root = read_xml(path)
        (document,) = read_messages(path, UblDocument, element=root.tag)
        assert (document.id, str(document.issue_date)) == (root.findtext("ID"), root.findtext("IssueDate"))
        lines = root.findall("OrderLine/LineItem") + root.findall("DespatchLine")
        quantities = [line.findtext("Quantity") or line.findtext("DeliveredQuantity") for line in lines]
        found[path.stem.removeprefix("UBL-").replace("-Example", "")] = (document.id, quantities)
    assert found == {
        "Order-2.0": ("AEG012345", ["100"]),
        "Order-2.0-International": ("AEG012345", ["100"]),
        "Order-2.1": ("34", ["120", "15"]),
        "OrderResponse-2.1": ("7", [None, None]),
        "OrderResponseSimple-2.0": ("66890-9-09", []),
        "OrderResponseSimple-2.1": ("7", []),
        "DespatchAdvice-2.0": ("565899", ["90"]),
    }


def test_paths_reach_into_a_ubl_line(shared_data):
    path = shared_data / "ubl" / "oasis" / "UBL-Order-2.1-Example.xml"
    lines = read_messages(path, Line, element="LineItem", columns={"item": "cac:Item/cbc:Name"})
    assert list(lines) == [Line("Falu Rödfärg", 120), Line("Pensel 20 mm", 15)]


@pytest.mark.parametrize(
    "xml",
    [
        "<Order><OrderID>007</OrderID><Line><Item>a</Item><Quantity>1.250</Quantity></Line></Order>",
        '<x:all xmlns:x="urn:x"><x:row x:order-id="007"><x:line item="a" quantity="1.250"/></x:row></x:all>',
        "<a><b><c><order_id> 007 </order_id><due/><tags/><lines><item><item><![CDATA[a]]></item>"
        "<quantity>1,25</quantity></item></lines></c></b></a>",
    ],
)
def test_elements_and_attributes_match_fields_by_local_name(xml):
    assert [record.message for record in read(xml)] == [Order("007", lines=[Line("a", Decimal("1.25"))])]


def test_a_bad_record_is_named_and_the_rest_go_on():
    records = read(
        "<all>\n<o><orderId>1</orderId><due>01/02/2030</due></o>\n<o/>\n"
        "<o><orderId>1</orderId><orderId>2</orderId></o>\n<o><orderId>4</orderId></o></all>"
    )
    assert [record.number for record in records] == [2, 3, 4, 5]
    for record, cause in zip(records, ["`date_order`", "no value for <order_id>", "2 times"], strict=False):
        assert cause in record.problem
    assert (records[1].raw, records[3].message) == (b"<o />", Order("4"))


def test_an_unclear_record_element_needs_its_setting():
    xml = "<all><new><orderId>1</orderId></new><cancelled><orderId>2</orderId></cancelled></all>"
    with pytest.raises(UnreadableFile, match=r"<new> and <cancelled>.*`element`"):
        read(xml)
    assert [record.message for record in read(xml, element="new")] == [Order("1")]
    with pytest.raises(UnreadableFile, match="no element has the fields"):
        read("<html><body>Sign in</body></html>")


def test_the_declared_encoding_holds_unless_set():
    xml = '<?xml version="1.0" encoding="{}"?><a>Заказ</a>'
    assert read_xml(xml.format("windows-1251").encode("cp1251")).text == "Заказ"
    with pytest.raises(UnreadableFile, match="`encoding`"):
        read_xml(xml.format("UTF-8").encode("cp1251"))
    with pytest.raises(UnreadableFile, match="`encoding`"):
        read_xml(xml.format("unheard-of").encode())
    assert read_xml(xml.format("UTF-8").encode("cp1251"), encoding="cp1251").text == "Заказ"


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a>&y;</a>', "entities"),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "absent.txt">]><a>&x;</a>', "entities"),
        ('<!DOCTYPE a SYSTEM "absent.dtd"><a>&x;</a>', "undefined entity"),
        ("<a>" * 101, "100 levels"),
        ("<a>" + "x" * (17 << 20) + "</a>", "16 MiB"),
        ("<all><Order><orderId>1</orderId></Order>", "cut short"),
        ("", "empty"),
        ("<a>\nR & D</a>", "line 2.*&amp;"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unsafe_or_broken_document_is_refused_before_any_record(xml, cause):
    with pytest.raises(UnreadableFile, match=cause):
        next(read_records(xml.encode(), Order, format="xml"))
    with pytest.raises(UnreadableFile, match=cause):
        read_xml(xml.encode())


def test_the_writer_refuses_what_xml_cannot_carry():
    with pytest.raises(InvalidMessage, match="<order_id>"):
        to_xml([Order("a\0")])
    with pytest.raises(InvalidMessage, match="cannot name"):
        to_xml([], root="a><b")


texts = st.text("aЯ<>&]\"'\r\n ", min_size=1).filter(lambda text: text == text.strip())
lines = st.lists(st.builds(Line, texts, st.decimals(-1000, 1000, places=3)), max_size=2)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.builds(Order, texts, st.none() | st.dates(), lines, st.lists(texts, max_size=2)), max_size=2)
)
def test_what_is_written_reads_back(orders):
    assert list(read_messages(to_xml(orders), Order, format="xml")) == orders
