"""Runs the whole scenario on the harness, where no deadline is missed by chance, and tests the audit."""

from contextlib import closing

import httpx
import msgspec

from postroad.demo.retail import ordering
from postroad.demo.retail.app import bus
from postroad.demo.retail.documents.edifact import read_despatch
from postroad.demo.retail.inbox import SupplierFile
from postroad.demo.simulation import suppliers
from postroad.demo.simulation.audit import Audit
from postroad.demo.simulation.retail_db import RetailDatabase
from postroad.demo.simulation.traffic import Traffic
from postroad.endpoints import HttpClient
from postroad.formats import EdifactMessage, read_messages
from postroad.operations import Operations
from postroad.testing import Harness

TAMPERING = [
    ("Payments", "update account set cents = cents + 1 where id = 'account-07'"),
    ("Payments", "insert into entry select * from entry limit 1"),
    ("Payments", "update entry set position = 3 - position where account = 'account-07' and number < 3"),
    ("Payments", "update takings set payments = payments - 1"),
    ("Catalogue", "update category set parent = null where id = 'tea'"),
    ("Requisitions", "update requisition set state = 'open' where id = '1001'"),
    ("Requisitions", "update purchase_order set supplier = 'north' where id = '1001-1'"),
    ("Requisitions", "delete from review where subject = '1005'"),
    (
        "Orders",
        "update order_line set confirmed = ordered / 4 where purchase_order = '1007-1' and number = 1",
    ),
    ("Orders", "update order_line set confirmed = null where purchase_order = '1001-1'"),
    ("Orders", "update purchase_order set centre = 'dc-1' where id = '1001-1'"),
    ("Orders", "insert into archive select * from archive limit 1"),
    ("Stock", "update stock set despatched = despatched * 2"),
    ("Stock", "update dock set expected = expected + 1"),
    ("Stock", "update requisition set covered = 0 where id = '1001'"),
]


def deliver_documents(test, posted):
    """Stands in for the folders and the portal, which a harness does not run. The bus drops duplicates."""
    for file in test.sent(ordering.OrderFile):
        suppliers.bus.send(suppliers.OrderFile(file.name, file.content), id=file.name)
    for request in posted:
        order = msgspec.json.decode(request.content, type=suppliers.PortalOrder)
        suppliers.bus.send(order, id=request.headers["Idempotency-Key"])
    for folder, message in (("confirmations", SupplierFile), ("despatch", None)):
        for path in sorted((suppliers.settings.FOLDER / folder).glob("*_order_*")):
            if message:
                bus.send(message(path.name, path.read_bytes()))
            else:
                bus.send_many(map(read_despatch, read_messages(path, EdifactMessage)))
            path.unlink()


def test_every_case_ends_as_written_and_every_tampering_is_found(retail_folder, sqlite_url, monkeypatch):
    monkeypatch.setattr("postroad.demo.simulation.traffic._PAYMENTS_A_SECOND", 10)
    monkeypatch.setattr("postroad.demo.simulation.traffic._ACCOUNTS", 8)
    posted, traffic = [], Traffic()
    transport = httpx.MockTransport(lambda request: posted.append(request) or httpx.Response(202))
    portal = HttpClient("https://portal.example", transport=transport)
    with closing(RetailDatabase(sqlite_url)) as db, closing(Operations(sqlite_url)) as operations:
        db.create()
        with Harness(bus, suppliers.bus, store=sqlite_url, resources={HttpClient: portal}) as test:
            bus.send_many(traffic.due(8))
            for seconds in [0, 1, 1, 1, 1, 60, 1, 1, 600, 1, 1, 3, 86400, 4 * 86400, 1]:
                test.advance(seconds)
                deliver_documents(test, posted)
            assert test.waiting == []

        def audit():
            found = Audit(db, traffic, suppliers.RECEIVED_FOLDER, [*operations.dead.each()]).findings()
            return {finding.subject: finding for finding in found}

        findings = audit()
        assert [fault for finding in findings.values() for fault in finding.faults] == []
        assert findings["Requisitions"].counted == "11 raised: 10 despatched, 1 missed cut-off"
        assert findings["Orders"].counted == "11 issued, 11 received; 14 answers archived"
        assert sorted(subject for (subject,) in db.rows("select subject from review")) == [
            "1003-1",
            "1004",
            "1005",
            "1011",
        ]
        for subject, statement in TAMPERING:
            db.rows("begin")
            db.rows(statement)
            assert audit()[subject].faults, statement
            db.rows("rollback")
