"""Messages that raise `Wait` until a message that they depend on has been handled."""

import random
import threading
import time
from dataclasses import dataclass

import pytest

from postroad import Retry, Wait, document
from postroad.worker import failure_policy
from tests.support.database import connection_type, execute, query
from tests.support.records import dead_letters, failures, unfinished
from tests.support.waiting import eventually
from tests.worker.inline import drain, working


@document("wait.supplier", key="id")
@dataclass
class Supplier:
    id: int


@document("wait.category", key="id")
@dataclass
class Category:
    id: int
    parent: int | None = None


@document("wait.product", key="id")
@dataclass
class Product:
    id: int
    supplier: int
    category: int | None = None


@pytest.fixture(autouse=True)
def no_slow_recheck(monkeypatch):
    """Postpone the periodic recheck, which would otherwise hide a lost wake-up."""
    monkeypatch.setattr(failure_policy, "_FIRST_RECHECK", 600)


def catalogue(bus):
    url = bus.store.address.url
    query(url, "create table supplier (id integer primary key)")
    query(url, "create table category (id integer primary key, parent integer references category)")
    query(
        url, "create table product (id integer, s integer references supplier, c integer references category)"
    )

    def require(db, cls, id):
        if id is not None and not execute(db, f"select 1 from {cls.__name__} where id = ?", id):
            raise Wait(cls, id)

    @bus.handler(retry=Retry(attempts=1))
    def save_supplier(supplier: Supplier, db: connection_type(url)) -> None:
        execute(db, "insert into supplier values (?)", supplier.id)

    @bus.handler(retry=Retry(attempts=1))
    def save_category(category: Category, db: connection_type(url)) -> None:
        require(db, Category, category.parent)
        execute(db, "insert into category values (?, ?)", category.id, category.parent)

    @bus.handler(retry=Retry(attempts=1))
    def save_product(product: Product, db: connection_type(url)) -> None:
        require(db, Supplier, product.supplier)
        require(db, Category, product.category)
        execute(db, "insert into product values (?, ?, ?)", product.id, product.supplier, product.category)

    return url


def test_a_product_waits_for_its_supplier_and_its_category_which_waits_for_its_parent(any_bus):
    bus, url = any_bus, catalogue(any_bus)
    with working(bus) as until_idle:
        for message in (Product(1, supplier=2, category=3), Category(3, parent=4), Supplier(2)):
            bus.send(message)
            until_idle()
        assert [(each.state, each.attempts) for each in unfinished(url)] == [("waiting", 0)] * 2
        bus.send(Category(4))
        eventually(lambda: not unfinished(url))
    assert query(url, "select * from product") == [(1, 2, 3)]
    assert failures(url) == []


def test_a_shuffled_catalogue_is_saved_whole_by_competing_workers(bus):
    url, rng = catalogue(bus), random.Random(1)
    messages = [
        *map(Supplier, range(20)),
        *(Category(id, rng.randrange(id) if id else None) for id in range(30)),
        *(Product(id, rng.randrange(20), rng.randrange(30)) for id in range(200)),
    ]
    rng.shuffle(messages)
    with working(bus), working(bus):
        for start in range(0, len(messages), 10):
            bus.send_many(messages[start : start + 10])
        eventually(lambda: not unfinished(url))
    assert query(url, "select count(*), count(distinct id) from product") == [(200, 200)]


@pytest.mark.parametrize("check", [1, 2])
def test_a_dependency_that_commits_between_the_check_and_the_wait_is_not_missed(bus, check):
    url, checks, has_arrived = bus.store.address.url, [], threading.Event()

    @bus.handler
    def save_supplier(supplier: Supplier) -> None:
        has_arrived.set()

    @bus.handler
    def save_product(product: Product) -> None:
        checks.append(has_arrived.is_set())
        if len(checks) == check:
            sender = threading.Thread(target=bus.send, args=[Supplier(1)])  # outside this handler's commit
            sender.start()
            sender.join()
            eventually(
                lambda: len(unfinished(url)) == 1 and not query(url, "select 1 from postroad.queue_change")
            )
        if not checks[-1]:
            raise Wait(Supplier, 1)

    bus.send(Product(1, supplier=1))
    drain(bus)
    assert (checks, unfinished(url)) == ([False] * check + [True], [])


def test_past_its_timeout_a_wait_is_unmet_and_holds_its_key(bus):
    @bus.handler
    def save_product(product: Product) -> None:
        raise Wait(Supplier, product.supplier, timeout=0.2)

    bus.send_many([Product(1, supplier=7), Product(1, supplier=8)])
    with working(bus) as until_idle:
        eventually(lambda: dead_letters(bus.store.address))
        until_idle()
    assert [each[2:6] for each in unfinished(bus.store.address)] == [
        ("dead", "unmet", "waited 0.2 s for wait.supplier 7", 0),
        ("held", None, None, 0),
    ]


def test_a_timeout_does_not_overtake_a_dependency_that_was_accepted_in_time(bus):
    url, suppliers, has_checked_late = bus.store.address.url, set(), threading.Event()
    deadline = []

    @bus.handler
    def save_supplier(supplier: Supplier) -> None:
        assert has_checked_late.wait(30)
        suppliers.add(supplier.id)

    @bus.handler
    def save_product(product: Product) -> None:
        if product.supplier not in suppliers:
            if deadline:
                threading.Timer(0.1, has_checked_late.set).start()
            raise Wait(Supplier, product.supplier, timeout=3600)

    bus.send(Product(1, supplier=1))
    drain(bus)
    bus.send(Supplier(1))
    deadline.append(time.time())  # as if the workers had been down until just after the deadline
    query(
        url,
        "update postroad.delivery set waiting_since = ?, wait_until = ?, due_at = ? where state = 'waiting'",
        deadline[0] - 3600,
        *deadline * 2,
    )
    with working(bus):
        eventually(lambda: not unfinished(url) or dead_letters(url))
    assert unfinished(url) == []


def test_data_that_came_another_way_is_found_by_the_recheck(bus, monkeypatch):
    monkeypatch.setattr(failure_policy, "_FIRST_RECHECK", 0.2)
    url = catalogue(bus)
    bus.send(Product(1, supplier=1))
    with working(bus) as until_idle:
        until_idle()
        query(url, "insert into supplier values (1)")
        eventually(lambda: not unfinished(url))
    assert query(url, "select * from product") == [(1, 1, None)]
