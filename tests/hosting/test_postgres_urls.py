"""The options that providers put into a URL, against a real server that has TLS."""

import asyncio
import shutil
import subprocess
from contextlib import closing
from urllib.parse import parse_qs, quote, urlsplit

import asyncpg
import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Postgres

from postroad import Bus, StoreError
from postroad.core.address import Address
from postroad.drivers import registry
from postroad.drivers.postgres_url import asyncpg_url, libpq_settings
from tests.support.database import query
from tests.support.installed import installed

IS_ENCRYPTED = "select ssl from pg_stat_ssl where pid = pg_backend_pid()"


def make_certificate(folder, name):
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    subprocess.run(["openssl", *request, *subject, *files], check=True, capture_output=True)
    return folder / f"{name}.crt"


@pytest.fixture(scope="module")
def tls():
    with installed(Postgres) as server:
        data = server.folder / "data"
        server.certificate = make_certificate(data, "server")
        shutil.chown(data / "server.key", data.stat().st_uid)
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\n")
        server.stop()
        server.start()
        yield server


def ask(url, driver, sql=IS_ENCRYPTED):
    """Run a query on a connection like the one that a handler gets."""

    async def run():
        provider = await registry.driver_for(driver).open(Address.of(url), driver)
        try:
            raw = provider.connection.connection.raw
            return await raw.fetchval(sql) if driver is asyncpg.Connection else raw.execute(sql).fetchone()[0]
        finally:
            await provider.close()

    return asyncio.run(run())


DRIVERS = pytest.mark.parametrize(
    "driver", [psycopg.Connection, asyncpg.Connection], ids=["psycopg", "asyncpg"]
)


@DRIVERS
@pytest.mark.parametrize(
    ("options", "is_encrypted"),
    [
        ("ssl=require", True),
        ("ssl=true&pgbouncer=true&prepared_statement_cache_size=0", True),
        ("ssl=disable", False),
        ("sslmode=require&ssl=false", True),
        ("sslmode=require&channel_binding=prefer&keepalives=1&connect_timeout=5", True),
    ],
)
def test_tls_is_used_as_asked(tls, driver, options, is_encrypted):
    assert ask(f"{tls.url.replace('postgresql', 'postgresql+asyncpg')}?{options}", driver) is is_encrypted


@DRIVERS
def test_a_server_without_tls_is_refused_when_it_is_required(postgres, driver):
    with pytest.raises((psycopg.OperationalError, ConnectionError), match="SSL"):
        ask(f"{postgres.url}?ssl=require", driver)


@DRIVERS
def test_the_systems_authorities_check_the_certificate_and_its_name(tls, driver, monkeypatch, tmp_path):
    by_address = f"{tls.url}?sslrootcert=system"
    by_name = by_address.replace("127.0.0.1", "localhost")
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.certificate))
    assert ask(by_name, driver)
    with pytest.raises((psycopg.OperationalError, OSError), match="certificate"):
        ask(by_address, driver)
    monkeypatch.setenv("SSL_CERT_FILE", str(make_certificate(tmp_path, "other")))
    with pytest.raises((psycopg.OperationalError, OSError), match="certificate"):
        ask(by_name, driver)


@DRIVERS
def test_hostaddr_and_server_settings_are_honoured(postgres, driver):
    url = postgres.url.replace("127.0.0.1", "localhost")
    options = "hostaddr=127.0.0.1&options=-c%20app.zone%3Da+b"
    assert ask(f"{url}?{options}", driver, "select current_setting('app.zone')") == "a+b"


@pytest.mark.parametrize(
    "options",
    [
        "channel_binding=require",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "sslcrldir=/revoked",
        "hostaddr=127.0.0.1&sslmode=verify-full",
    ],
)
def test_what_asyncpg_cannot_honour_is_refused_by_name(tls, options):
    with pytest.raises(StoreError, match=f"cannot honour the store's `{options.partition('=')[0]}`"):
        ask(f"{tls.url}?{options}", asyncpg.Connection)


def test_that_goes_for_the_environment_too_and_stops_a_worker_with_one_line(postgres_url, new_project):
    project = new_project(postgres_url)
    project.load("tests.hosting.apps.ledger")
    project.env["PGSSLCRLDIR"] = "/revoked"
    done = project.postroad("run", "app:bus", check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "asyncpg cannot honour the store's `sslcrldir`" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("options", "error"),
    [("sslaccept=strict", "option `sslaccept`.*remove it"), ("ssl=no-verify", "SSL mode 'no-verify'")],
)
def test_an_unknown_option_is_refused_by_name(postgres_url, options, error):
    with closing(Bus("shop", f"{postgres_url}?{options}")) as bus, pytest.raises(StoreError, match=error):
        bus.register()
    assert query(postgres_url, "select to_regnamespace('postroad')") == [(None,)]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1))
def test_any_password_reaches_both_drivers(password):
    settings = libpq_settings(Address.of(f"postgresql://me:{quote(password, safe='')}@localhost/db?ssl=true"))
    assert settings["password"] == password
    assert parse_qs(urlsplit(asyncpg_url(settings)).query)["password"] == [password]
