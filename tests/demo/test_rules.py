"""The retailer's rules, on the harness and with their real deadlines."""

import ast
import io
import json
import re
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import httpx
import openpyxl
import pytest
from servers import Dovecot

import postroad
from postroad import Bus, Context, endpoints, formats
from postroad.demo import retail
from postroad.demo.retail.app import bus
from postroad.demo.retail.catalogue import Category, Centre, Product, Supplier
from postroad.demo.retail.database import create_tables
from postroad.demo.retail.documents.model import DespatchAdvice
from postroad.demo.retail.inbox import SupplierFile
from postroad.demo.retail.messages import OrderConfirmed, OrderIssued
from postroad.demo.retail.payments import BookPayment
from postroad.demo.retail.pricing import AskPrice, Quote
from postroad.demo.retail.replenishment import Shortage
from postroad.endpoints import HttpClient
from postroad.testing import Harness
from tests.endpoints.mails import Account, mail
from tests.endpoints.partners import read_all
from tests.support.installed import installed

SECRET_COST = 7919
CATALOGUE = [
    Product("007", "tea", "north", "dry", SECRET_COST),
    Product("008", "rice", "north", "dry", SECRET_COST),
    Product("009", "delisted", "north", "dry", SECRET_COST, listed=False),
    Category("dry", "food"),
    Category("food", None),
    Supplier("north", "North", "edifact", "2000000000015", "C-1"),
    Supplier("south", "South", "ubl", "2000000000022", "C-2"),
    Supplier("west", "West", "portal", "2000000000039", "C-3"),
    Centre("dc", "2000000000114", "Lagerstraße 1 & 2"),
]


class Shop:
    def __init__(self, test, prices, delays, posted):
        self.test, self.prices, self.delays, self.posted = test, prices, delays, posted
        self.rows = test.execute

    def order(self, units=None, cut_off=timedelta(hours=1)):
        bus.send(Shortage("1", "dc", units or {"007": 10, "008": 20}, self.test.now + cut_off))
        self.test.drain()

    def drop(self, name, text):
        bus.send(SupplierFile(name, text.encode()))
        self.test.drain()

    def answer(self, *rows, name="answer.csv"):
        self.drop(name, "\n".join(["order,item,quantity,version", *rows]))

    def asked(self):
        return [order.supplier for order in self.test.sent(OrderIssued)]

    def confirmed(self):
        return dict(self.rows("select item, confirmed from stock"))

    def reviews(self):
        return self.rows("select subject, item, reason from review")

    def state(self):
        return self.rows("select state from requisition")[0][0]


@pytest.fixture
def shop(retail_folder):
    prices, delays, posted = {"north": 100, "south": 200, "west": 300}, {}, []
    suppliers = Bus("suppliers")

    @suppliers.handler(on=[f"retail.quotes.{name}" for name in prices])
    def quote(ask: AskPrice, ctx: Context) -> None:
        name = ctx.channel.rpartition(".")[2]
        ctx.reply(Quote(name, prices[name]), delay=delays.get(name))

    transport = httpx.MockTransport(lambda request: posted.append(request) or httpx.Response(202))
    portal = HttpClient("https://portal.example", transport=transport)
    with Harness(bus, suppliers, resources={HttpClient: portal}) as test:
        with closing(test.connect()) as db, db:
            create_tables(db)
        for each in CATALOGUE:
            bus.send(each)
            test.drain()
        yield Shop(test, prices, delays, posted)


def test_products_that_came_before_their_parents_are_saved(shop):
    assert shop.rows("select count(*) from product") == [(3,)]
    assert shop.rows("pragma foreign_key_check") == shop.test.waiting == shop.test.dead == []


def test_a_duplicate_payment_is_booked_once(shop):
    bus.send_many([BookPayment("a", 1, 500), BookPayment("a", 2, 500), BookPayment("a", 1, 500)])
    shop.test.drain()
    assert shop.rows("select cents, entries from account") == [(1000, 2)]
    assert shop.rows("select * from takings") == [(2, 1000)]


def test_an_order_past_the_cut_off_is_never_placed(shop):
    shop.order(cut_off=timedelta(minutes=-1))
    assert (shop.asked(), shop.state()) == ([], "missed cut-off")


@pytest.mark.parametrize(("seconds", "winner"), [(59, "north"), (61, "south")])
def test_the_best_price_by_the_deadline_wins(shop, seconds, winner):
    shop.delays["north"] = seconds
    shop.order()
    assert shop.asked() == []
    shop.test.advance(minutes=2)
    assert shop.asked() == [winner]


def test_after_ten_minutes_an_order_goes_on_partly_checked(shop):
    shop.order({"007": 10, "009": 5, "unknown": 5})
    shop.test.advance(minutes=9)
    assert shop.asked() == []
    shop.test.advance(minutes=1)
    assert [order.units for order in shop.test.sent(OrderIssued)] == [{"007": 10}]
    assert {item: reason[:11] for _, item, reason in shop.reviews()} == {
        "009": "no longer i",
        "unknown": "not checked",
    }


def test_a_product_that_comes_within_ten_minutes_is_ordered(shop):
    shop.order({"new": 5})
    shop.test.advance(minutes=9)
    bus.send(Product("new", "new", "north", "dry", 1))
    shop.test.drain()
    assert (shop.asked(), shop.reviews()) == (["north"], [])


def test_an_order_with_no_checked_line_goes_to_review(shop):
    shop.order({"unknown": 5})
    shop.test.advance(minutes=10)
    assert (shop.asked(), shop.state()) == ([], "for review")


def test_each_supplier_gets_its_format_without_our_costs_until_all_have_refused(shop, retail_folder):
    shop.order({"007": 1})
    for attempt in (1, 2, 3):
        shop.answer(f"1-{attempt},007,0,1")
    assert (shop.asked(), shop.state()) == (["north", "south", "west"], "for review")

    edifact = (retail_folder / "orders/1-1.edi").read_text("latin-1")
    ubl = (retail_folder / "orders/1-2.xml").read_text()
    [portal] = [request.content.decode() for request in shop.posted]
    assert "RFF+CT:C-1'" in edifact and "NAD+DP+2000000000114::9+Lagerstraße 1 & 2'" in edifact
    assert "<cbc:ID>C-2</cbc:ID>" in ubl and "Lagerstraße 1 &amp; 2" in ubl
    assert json.loads(portal)["lines"] == [{"number": 1, "item": "007", "quantity": 1}]
    assert str(SECRET_COST) not in edifact + ubl + portal


def test_a_confirmation_reaches_the_centre_stock_and_replenishment_once(shop):
    shop.order()
    shop.answer("1-1,007,10,1")
    assert shop.test.sent(OrderConfirmed) == []
    shop.answer("1-1,008,15,1", name="rest.csv")
    shop.drop("again.csv", "Item;Order;Quantity\r\n008;1-1;15,0\r\n007;1-1;10\r\n")
    assert shop.confirmed() == {"007": 10, "008": 15}
    assert shop.rows("select expected from dock") == shop.rows("select covered from requisition") == [(25,)]
    assert shop.rows("select name from archive") == [("answer.csv",), ("rest.csv",), ("again.csv",)]
    assert shop.test.dead == shop.reviews() == []


def test_a_duplicate_with_other_content_is_a_conflict(shop):
    shop.order({"007": 10})
    shop.answer("1-1,007,10,1")
    shop.answer("1-1,007,9,1")
    assert shop.confirmed() == {"007": 10}
    assert [letter.reason for letter in shop.test.dead] == ["conflict"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("<OrderResponseSimple><AcceptedIndicator>true</AcceptedIndicator>{order}</OrderResponseSimple>", 20),
        ("<OrderResponse>{order}{line}</OrderResponse>", 5),
    ],
)
def test_a_terse_response_is_joined_to_its_order(shop, content, expected):
    shop.order()
    line = "<OrderLine><LineItem><ID>{}</ID><LineStatusCode>{}</LineStatusCode>{}</LineItem></OrderLine>"
    lines = line.format(2, 3, "<Quantity>5</Quantity>") + line.format(1, 5, "")
    shop.drop("a.xml", content.format(order="<OrderReference><ID>1-1</ID></OrderReference>", line=lines))
    assert shop.confirmed() == {"007": 10, "008": expected}


def test_after_a_day_unconfirmed_lines_go_to_review(shop):
    shop.order()
    shop.test.advance(hours=23)
    shop.answer("1-1,007,10,1")
    assert shop.confirmed() == {}
    shop.test.advance(hours=1)
    assert shop.confirmed() == {"007": 10}
    assert shop.reviews() == [("1-1", "008", "not confirmed in time")]


def test_silence_is_no_refusal(shop):
    shop.order()
    shop.test.advance(hours=24)
    assert (shop.asked(), shop.state()) == (["north"], "for review")


def test_amendments_apply_in_order_even_if_they_overtake_the_confirmation(shop):
    shop.order({"007": 10})
    shop.answer("1-1,007,3,3")
    shop.answer("1-1,007,7,2")
    shop.answer("1-1,007,7,2", name="again.csv")
    assert shop.confirmed() == {}
    shop.answer("1-1,007,10,1")
    assert shop.confirmed() == {"007": 3}
    assert shop.rows("select expected from dock") == [(3,)]


def test_an_overdue_despatch_advice_is_chased_and_still_awaited(shop):
    shop.order({"007": 10})
    shop.answer("1-1,007,10,1")
    shop.test.advance(days=3)
    assert (shop.state(), shop.reviews()) == ("open", [("1", None, "the despatch advice is overdue")])
    bus.send(DespatchAdvice("1-1", "D1", {"007": 10}))
    shop.test.drain()
    assert (shop.state(), shop.test.waiting) == ("despatched", [])


def test_a_despatch_advice_may_overtake_the_confirmation(shop):
    shop.order({"007": 10})
    bus.send(DespatchAdvice("1-1", "D1", {"007": 10}))
    shop.test.drain()
    assert shop.state() == "open"
    shop.answer("1-1,007,10,1")
    assert shop.state() == "despatched"


def test_a_bad_row_is_invalid_and_the_corrected_file_adds_only_that_row(shop):
    shop.order()
    shop.answer("1-1,007,10,1", "1-1,008,many,1")
    [letter] = shop.test.dead
    assert letter.reason == "invalid" and 'answer.csv, row 3, column "quantity"' in letter.error
    shop.answer("1-1,007,10,1", "1-1,008,20,1")
    assert shop.confirmed() == {"007": 10, "008": 20}


@pytest.mark.parametrize("name", ["a.pdf", "a.edi", "a.xml", "a.xlsx", "a.csv", "a"])
def test_an_unreadable_file_is_archived_and_invalid(shop, name):
    shop.drop(name, "%PDF")
    assert [letter.reason for letter in shop.test.dead] == ["invalid"]
    assert shop.rows("select name from archive") == [(name,)]


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        (["9-9,007,10,1"], "no order of ours"),
        (["1-1,008,10,1"], "not ordered"),
        (["1-1,007,10,1", "1-1,007,10,1"], "promises 20 of 10"),
        (["1-1,007,2.5,1"], "promises 2.5 of 10"),
    ],
)
def test_what_does_not_fit_the_order_goes_to_review(shop, rows, complaint):
    shop.order({"007": 10})
    shop.answer(*rows)
    [(_, _, reason)] = shop.reviews()
    assert complaint in reason and shop.confirmed() == {}


def test_the_application_uses_only_public_names():
    public = {module.__name__: module for module in (postroad, endpoints, formats)}
    for path in Path(retail.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and re.match(r"postroad(?!\.demo\.retail)", node.module):
                assert {alias.name for alias in node.names} <= {*public[node.module].__all__}, path


def test_the_supplier_of_the_docs_confirms_by_mailed_excel(shop, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/demo.md").read_text()
    example = page[page.index("# retail_with_mail.py") :].partition("```")[0]
    book, content, sources = openpyxl.Workbook(), io.BytesIO(), []
    shop.order()
    [order] = shop.test.sent(OrderIssued)
    for row in ["Order", "Item", "Quantity"], [order.order, "007", 10], [order.order, "008", 15]:
        book.active.append(row)
    book.save(content)
    with installed(Dovecot) as server, (account := Account(server)).client:
        account.deliver(mail(("Confirmation.XLSX", content.getvalue()), sender="sales@dairy.example"))
        monkeypatch.setenv("ORDERS_MAILBOX", account.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
        monkeypatch.setattr(bus, "add_source", sources.append)  # Other tests share the bus.
        exec(example.replace("pattern=", "every=0.05, pattern="), {})
        read_all(bus, *sources)
    shop.test.drain()
    assert shop.confirmed() == {"007": 10, "008": 15}
