"""The throw-away servers that every other test stands on."""

import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest
from servers import Postgres, Proxy
from servers.base import listens

from tests.support.installed import installed

SCRIPT = Path(__file__).parents[2] / "scripts" / "server"


def query(url, statement="select 1"):
    with psycopg.connect(url, connect_timeout=30) as db:
        return db.execute(statement).fetchone()[0]


def test_the_script_prints_a_url_and_cleans_up_when_signalled(pgbouncer):
    with subprocess.Popen([sys.executable, SCRIPT, "pgbouncer"], stdout=subprocess.PIPE, text=True) as run:
        try:
            url = run.stdout.readline().strip()
            data = Path(query(url, "show data_directory"))
        finally:
            run.terminate()
    assert run.returncode == 0
    assert not data.exists()
    assert not listens(urlsplit(url).port)


def test_postgres_keeps_commits_through_a_crash():
    with installed(Postgres) as server:
        url = server.create_database()
        query(url, "select lo_create(7)")
        server.kill()
        assert not listens(server.port)
        server.start()
        assert query(url, "select oid from pg_largeobject_metadata") == 7


def test_the_proxy_cuts_silences_and_restores(postgres, postgres_url):
    with Proxy(postgres) as proxy:
        url = proxy.url_for(postgres_url)
        with psycopg.connect(url, autocommit=True) as db:
            proxy.cut()
            with pytest.raises(psycopg.OperationalError):
                db.execute("select 1")
        proxy.silence(new=True)
        with pytest.raises(psycopg.errors.ConnectionTimeout):
            psycopg.connect(url, connect_timeout=2)
        proxy.restore()
        assert query(url) == 1


@pytest.mark.parametrize("server", ["postgres", "rabbitmq"])
def test_a_chosen_folder_without_the_server_is_an_error_and_no_other_version_runs(server, tmp_path):
    command = [sys.executable, SCRIPT, server, "--bin", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith(f"{tmp_path} has no ")
