"""A real standby is promoted under load, and a server goes away while a worker starts."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from types import SimpleNamespace

import psycopg
import pytest
from servers import Postgres, Proxy
from servers.standby import Standby

from postroad import Bus, PostroadError, StoreUnavailable, command
from tests.support.database import query
from tests.support.installed import installed
from tests.support.records import unfinished
from tests.support.waiting import eventually

ACCOUNTS = 6
MAX_BACKLOG = 30  # of an account, or the senders would outrun the workers on a busy machine


@command("failover.ping")
@dataclass
class Ping:
    pass


@pytest.fixture
def servers():
    with installed(Postgres) as primary, Standby(primary) as standby:
        standby.make_synchronous()
        eventually(lambda: query(primary.url, "select 1 from pg_stat_replication where sync_state = 'sync'"))
        yield primary, standby


def send_until(app, account, stop, progress):
    """Like a caller that repeats each payment under its id until the send returns."""
    count = 0
    while not stop.wait(0.005):
        if count > progress.least + MAX_BACKLOG:
            continue
        with suppress(StoreUnavailable):
            channel = app.CHANNELS[account % len(app.CHANNELS)]
            app.bus.send(app.Pay(str(account), count), id=f"{account}-{count}", to=channel)
            count += 1
    return count


@pytest.mark.parametrize("address", ["one name", "both hosts"])
def test_the_books_stay_exact_through_a_postgres_failover_with_no_restart(servers, new_project, address):
    primary, standby = servers
    with Proxy(primary) as name:
        if address == "one name":
            url = engine = f"postgresql://postgres@127.0.0.1:{name.port}/postgres"
        else:
            url = f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
            hosts = f"host=127.0.0.1:{standby.port}&host=127.0.0.1:{primary.port}"
            engine = f"postgresql://postgres@/postgres?{hosts}&target_session_attrs=read-write"
        project = new_project(url)
        app = project.load("tests.hosting.apps.ledger", ENGINE=engine)
        query(primary.url, app.TABLES)
        service = project.start("--workers=2").ready(2)
        workers, stop, progress = service.workers(), threading.Event(), SimpleNamespace(least=0)

        def least_booked(server):
            counts = [count for (count,) in query(server.url, "select count(*) from entry group by account")]
            progress.least = min(counts) if len(counts) == ACCOUNTS else 0
            return progress.least

        with ThreadPoolExecutor(ACCOUNTS) as pool:
            sending = [pool.submit(send_until, app, account, stop, progress) for account in range(ACCOUNTS)]
            try:
                eventually(lambda: least_booked(primary) > 30)
                primary.kill()
                name.server_port = standby.port
                # The address now leads to a standby for a while.
                with pytest.raises(StoreUnavailable, match=r"standby|read-only"):
                    app.bus.send(app.Pay("none", 0))
                before = least_booked(standby)
                standby.promote()
                eventually(lambda: least_booked(standby) > before + 60, 100)
            finally:
                stop.set()
        sent = [each.result() for each in sending]
        eventually(lambda: not unfinished(standby.url), 100)
        assert service.workers() == workers
        for account, count in enumerate(sent):
            booked = query(
                standby.url, "select number from entry where account = ? order by id", str(account)
            )
            assert booked == [(number,) for number in range(count)]
        announced = query(standby.url, "select account, number from announced order by 1, 2")
        assert announced == query(standby.url, "select account, number from entry order by 1, 2")
        assert query(standby.url, "select * from postroad.failure") == []


def test_a_postgres_standby_is_read_only_on_request(servers, new_project):
    primary, standby = servers
    project = new_project(primary.url)
    project.postroad("migrate")
    assert "it is a standby" in project.postroad("status", "--store", standby.url, check=False).stderr
    readable = f"{standby.url}?target_session_attrs=any"
    eventually(lambda: project.postroad("status", "--store", readable, check=False).returncode == 0)


def test_a_postgres_connection_that_has_become_read_only_is_dropped(postgres_url):
    with closing(Bus("shop", postgres_url)) as bus:
        bus.register()
        with bus.store.database.connection() as pooled:
            pooled.execute("set default_transaction_read_only = on")
        bus.send(Ping())
    with psycopg.connect(postgres_url) as db:
        assert db.execute("select count(*) from postroad.message").fetchall() == [(1,)]


def test_a_first_worker_waits_for_postgres_if_only_its_handlers_cannot_connect(
    postgres, postgres_url, new_project
):
    with Proxy(postgres) as proxy:
        project = new_project(postgres_url)
        project.load("tests.hosting.apps.ledger", ENGINE=proxy.url_for(postgres_url))
        proxy.cut(new=True)
        service = project.start()
        eventually(lambda: "could not start" in service.log)
        proxy.restore()
        service.ready()
        assert "trying again" in service.log and "Traceback" not in service.log
        assert service.stop() == 0


def test_a_start_that_keeps_failing_ends_with_the_cause(postgres, postgres_url, new_project, monkeypatch):
    monkeypatch.setattr("postroad.supervisor.supervisor._START_TIMEOUT", 0.5)
    with Proxy(postgres) as proxy:
        app = new_project(postgres_url).load("tests.hosting.apps.ledger", ENGINE=proxy.url_for(postgres_url))
        proxy.cut(new=True)
        with pytest.raises(PostroadError, match="cannot open the Session for handlers"), app.bus.running():
            pass
