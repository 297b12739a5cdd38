"""Polls the retailer's tables while the demo runs, and builds the snapshots that the view shows."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from postroad.demo.simulation import scenario
from postroad.demo.simulation.retail_db import RetailDatabase
from postroad.demo.simulation.traffic import Traffic
from postroad.operations.dead.letters import DeadLetter
from postroad.operations.reports.overview import Worker

_ORDER_FORMATS = {"edifact": "EDIFACT", "ubl": "UBL", "portal": "HTTP"}
_ORDERS = """
select o.id, s.name, s.kind, o.state, r.state, sum(l.ordered), sum(l.confirmed),
    (select min(file) from confirmation c where c.purchase_order = o.id and c.version = 1),
    (select max(version) from confirmation c where c.purchase_order = o.id)
from (select * from purchase_order order by length(id) desc, id desc limit 30) o
join requisition r on r.id = o.requisition join supplier s on s.id = o.supplier
join order_line l on l.purchase_order = o.id
group by o.id, s.name, s.kind, o.state, r.state order by length(o.id), o.id
"""
_ANSWER_FORMATS = {"edi": "ORDRSP", "xml": "UBL", "csv": "CSV", "xlsx": "Excel"}


class Event(NamedTuple):
    seconds: float
    kind: str
    text: str


class Progress(NamedTuple):
    name: str
    done: int
    total: int
    remark: str


class OrderRow(NamedTuple):
    order: str
    supplier: str
    sent_as: str
    answered_as: str
    units: str
    state: str


@dataclass
class Snapshot:
    seconds: float
    progress: list[Progress]
    workers: Sequence[Worker]
    orders: list[OrderRow]
    events: list[Event]  # since the last snapshot


class Monitor:
    def __init__(self, db: RetailDatabase, traffic: Traffic) -> None:
        self._db, self._traffic = db, traffic
        self._started = time.monotonic()
        self._events: list[Event] = []
        self._reported: set[str] = set()
        self._next_read = 0.0

    def report_event(self, kind: str, text: str) -> None:
        self._events.append(Event(time.monotonic() - self._started, kind, text))

    def snapshot(self, workers: Sequence[Worker], dead: Callable[[], Iterable[DeadLetter]]) -> Snapshot:
        for worker in workers:
            self._report_once("worker", f"worker {worker.pid} is running")
        if (began := time.monotonic()) > self._next_read:
            self._read_events(dead())
            # The tables grow in a long run, so this keeps reading them to a tenth of the time.
            self._next_read = began + 0.5 + 10 * (time.monotonic() - began)
        events, self._events = self._events, []
        return Snapshot(time.monotonic() - self._started, self._progress(), workers, self._orders(), events)

    def _report_once(self, kind: str, text: str) -> None:
        if text not in self._reported:
            self._reported.add(text)
            self.report_event(kind, text)

    def _read_events(self, dead: Iterable[DeadLetter]) -> None:
        rows = self._db.rows
        for (order,) in rows("select id from purchase_order where state = 'refused'"):
            self._report_once("refused", f"{order} is refused, so the next supplier is asked")
        for (name,) in rows("select name from archive"):
            if not name.startswith(scenario.FILE_PREFIXES):
                self._report_once("your file", f"{name} has arrived")
        for order, version, file in rows("select purchase_order, version, file from confirmation"):
            if not file.startswith(scenario.FILE_PREFIXES):
                self._report_once("your file", f"{file} answers order {order}, as version {version}")
        for subject, reason, lines in rows("select subject, reason, count(item) from review group by 1, 2"):
            self._report_once("review", f"{subject}{f', {lines} line(s)' if lines else ''}: {reason}")
        for letter in dead:
            about = f"{letter.key}, " if letter.reason == "expired" else ""
            self._report_once("dead letter", f"{about}{letter.reason}: {letter.error}")

    def _progress(self) -> list[Progress]:
        db, traffic = self._db, self._traffic
        products, total = db.number("select count(*) from product"), len(scenario.PRODUCTS)
        states = Counter(dict(db.rows("select state, count(*) from requisition group by state")))
        return [
            Progress(
                "Payments",
                db.number("select sum(entries) from account"),
                traffic.payments.total(),
                f"booked; {traffic.duplicates:,} duplicates sent too",
            ),
            Progress(
                "Products", products, total, "saved" + "; the rest wait for parents" * (products < total)
            ),
            Progress(
                "Requisitions",
                states.total() - states["open"],
                len(traffic.requisitions),
                f"closed, {states['despatched']:,} of them despatched",
            ),
        ]

    def _orders(self) -> list[OrderRow]:
        return [
            OrderRow(
                order,
                supplier,
                _ORDER_FORMATS[kind],
                _ANSWER_FORMATS.get((file or "").rpartition(".")[2], "")
                + (f", v{version}" if (version or 0) > 1 else ""),
                f"{'-' if confirmed is None else confirmed} / {ordered}",
                "despatched" if (state, end) == ("confirmed", "despatched") else state,
            )
            for order, supplier, kind, state, end, ordered, confirmed, file, version in self._db.rows(_ORDERS)
        ]
