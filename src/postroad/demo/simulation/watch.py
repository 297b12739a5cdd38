"""Looks at the books while the demo runs, for the view."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from postroad.demo.simulation import script
from postroad.demo.simulation.books import Books
from postroad.demo.simulation.traffic import Traffic
from postroad.operations.dead.letters import DeadLetter
from postroad.operations.reports.overview import Worker

_WAYS = {"edifact": "EDIFACT", "ubl": "UBL", "portal": "HTTP"}
_ORDERS = """
select o.id, s.name, s.kind, o.state, r.state, sum(l.ordered), sum(l.confirmed),
    (select min(file) from confirmation c where c.purchase_order = o.id and c.version = 1),
    (select max(version) from confirmation c where c.purchase_order = o.id)
from (select * from purchase_order order by length(id) desc, id desc limit 30) o
join requisition r on r.id = o.requisition join supplier s on s.id = o.supplier
join order_line l on l.purchase_order = o.id
group by o.id, s.name, s.kind, o.state, r.state order by length(o.id), o.id
"""
_FORMATS = {"edi": "ORDRSP", "xml": "UBL", "csv": "CSV", "xlsx": "Excel"}


class News(NamedTuple):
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
class Scene:
    seconds: float
    progress: list[Progress]
    workers: Sequence[Worker]
    orders: list[OrderRow]
    news: list[News]  # since the last look


class Watch:
    def __init__(self, books: Books, traffic: Traffic) -> None:
        self._books, self._traffic = books, traffic
        self._started = time.monotonic()
        self._news: list[News] = []
        self._told: set[str] = set()
        self._next_reading = 0.0

    def tell(self, kind: str, text: str) -> None:
        self._news.append(News(time.monotonic() - self._started, kind, text))

    def look(self, workers: Sequence[Worker], dead: Callable[[], Iterable[DeadLetter]]) -> Scene:
        for worker in workers:
            self._tell_once("worker", f"worker {worker.pid} is running")
        if (began := time.monotonic()) > self._next_reading:
            self._read_news(dead())
            self._next_reading = began + 0.5 + 10 * (time.monotonic() - began)  # the lists grow in a long run
        news, self._news = self._news, []
        return Scene(time.monotonic() - self._started, self._progress(), workers, self._orders(), news)

    def _tell_once(self, kind: str, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self.tell(kind, text)

    def _read_news(self, dead: Iterable[DeadLetter]) -> None:
        rows = self._books.rows
        for (order,) in rows("select id from purchase_order where state = 'refused'"):
            self._tell_once("refused", f"{order} is refused, so the next supplier is asked")
        for (name,) in rows("select name from archive"):
            if not name.startswith(script.FILE_PREFIXES):
                self._tell_once("your file", f"{name} has arrived")
        for order, version, file in rows("select purchase_order, version, file from confirmation"):
            if not file.startswith(script.FILE_PREFIXES):
                self._tell_once("your file", f"{file} answers order {order}, as version {version}")
        for subject, reason, lines in rows("select subject, reason, count(item) from review group by 1, 2"):
            self._tell_once("review", f"{subject}{f', {lines} line(s)' if lines else ''}: {reason}")
        for letter in dead:
            about = f"{letter.key}, " if letter.reason == "expired" else ""
            self._tell_once("dead letter", f"{about}{letter.reason}: {letter.error}")

    def _progress(self) -> list[Progress]:
        books, traffic = self._books, self._traffic
        products, total = books.number("select count(*) from product"), len(script.PRODUCTS)
        states = Counter(dict(books.rows("select state, count(*) from requisition group by state")))
        return [
            Progress(
                "Payments",
                books.number("select sum(entries) from account"),
                traffic.payments.total(),
                f"booked; {traffic.repeats:,} repeats sent too",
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
                _WAYS[kind],
                _FORMATS.get((file or "").rpartition(".")[2], "")
                + (f", v{version}" if (version or 0) > 1 else ""),
                f"{'-' if confirmed is None else confirmed} / {ordered}",
                "despatched" if (state, end) == ("confirmed", "despatched") else state,
            )
            for order, supplier, kind, state, end, ordered, confirmed, file, version in self._books.rows(
                _ORDERS
            )
        ]
