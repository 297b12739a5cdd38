import csv
import os
import random
import signal
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from servers import PgBouncer, Postgres

from tests.support.database import connect
from tests.support.installed import installed
from tests.support.project import Project
from tests.support.records import unfinished
from tests.support.waiting import eventually

HERE = Path(__file__).parent
BUS = "examples.tenants.loyalty:bus"
SHOPS = ["north", "south", "east", "west", "o'clock"]
RECEIPTS = 25  # of each shop, in one file
KILLS = 5


@pytest.fixture(scope="module")
def postgres():
    with installed(Postgres) as server:
        yield server


@pytest.fixture(scope="module")
def pgbouncer(postgres):
    with installed(PgBouncer, postgres) as server:
        yield server


@pytest.fixture(params=["direct", "pgbouncer"])
def project(request, postgres, tmp_path, monkeypatch):
    url = postgres.create_database()
    if request.param == "pgbouncer":
        url = request.getfixturevalue("pgbouncer").url_for(url)
    with closing(Project(tmp_path, url, monkeypatch)) as project:
        project.query((HERE / "schema.sql").read_text())
        yield project


def write_sales(path, chance, first):
    """Every shop uses the same receipt numbers and customers, so only the tenant tells their rows apart."""
    sales = [
        (shop, f"r{number}", f"c{chance.randrange(50)}", chance.randrange(100, 1_000_000))
        for shop in SHOPS
        for number in range(first, first + RECEIPTS)
    ]
    chance.shuffle(sales)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("shop", "receipt", "customer", "cents"), *sales])
    return sales


def test_each_row_is_stored_once_under_its_own_tenant_although_workers_are_killed(project):
    chance, sales, killed, kills_in_a_backlog = random.Random(7), [], [], 0
    service = project.start("--workers", 3, "--max-connections", 6, target=BUS).ready(3)

    def stored():
        return project.query("select count(*) from sales")[0][0]

    def send_more():
        more = write_sales(project.folder / "sales.csv", chance, first=len(sales))
        assert project.json("send", BUS, "sales.record", "sales.csv")["accepted"] == len(more)
        sales.extend(more)

    def commits(table):
        """A row's xmin is the transaction that wrote it."""
        return project.query(f"select count(*), count(distinct tenant) from {table} group by xmin::text")

    while len(killed) < KILLS or kills_in_a_backlog < 3:
        threshold = len(sales) + chance.randrange(1, 2 * RECEIPTS)
        send_more()
        eventually(lambda threshold=threshold: stored() >= threshold)
        victim = chance.choice(eventually(lambda: [pid for pid in service.workers() if pid not in killed]))
        os.kill(victim, signal.SIGKILL)
        killed.append(victim)
        kills_in_a_backlog += bool(unfinished(project))
    eventually(lambda: not unfinished(project) and service.log.count("ended by signal 9") == len(killed), 120)
    # Messages share a transaction only once a worker has seen that they are quick.
    while any(max(commits(table))[0] == 1 for table in ("sales", "rewards")):
        send_more()
        eventually(lambda: not unfinished(project))
    assert service.stop() == 0, service.log

    assert sorted(project.query("select tenant, receipt, customer, cents from sales")) == sorted(sales)
    rewards = [(shop, receipt, customer, cents // 100) for shop, receipt, customer, cents in sales]
    assert sorted(project.query("select tenant, receipt, customer, points from rewards")) == sorted(rewards)
    for table in ("sales", "rewards"):
        assert max(rows for rows, _ in commits(table)) > 1
        assert {tenants for _, tenants in commits(table)} == {1}
    assert "Traceback" not in service.log


def test_a_tenant_can_neither_read_nor_write_the_rows_of_another(project):
    project.postroad("send", BUS, "sales.record", HERE / "sales.csv")
    project.run_until_idle(target=BUS)

    with closing(connect(project.url)) as db:
        db.execute("set local role tenant_user")
        assert db.execute("select * from rewards").fetchall() == []
        db.execute("set local app.tenant = 'north'")
        assert db.execute("select points from rewards order by 1").fetchall() == [(12,), (30,)]
        with pytest.raises(psycopg.Error, match="row-level security"):
            db.execute("insert into sales (tenant, receipt, customer, cents) values ('south', 'r9', 'c1', 1)")
