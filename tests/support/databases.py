"""A database for each test, on a PostgreSQL server that many tests share."""

import secrets
from contextlib import closing, contextmanager
from functools import cached_property

import psycopg

from postroad import Bus


class Databases:
    def __init__(self, server):
        self._server = server

    @contextmanager
    def new(self, with_store):
        """Yields the URL. Copying a store takes a fifth of the time that creating one does."""
        name = self._create(self._with_store if with_store else "template1")
        yield self._url_of(name)
        self._admin.execute(f"drop database if exists {name} with (force)")

    def close(self):
        self._admin.close()

    @cached_property
    def _admin(self):
        return psycopg.connect(self._server.url, autocommit=True)

    @cached_property
    def _with_store(self):
        name = self._create("template1")
        with closing(Bus("template", self._url_of(name))) as bus:
            bus.store.migrate()
        return name

    def _create(self, template):
        name = f"db_{secrets.token_hex(6)}"
        strategy = "strategy file_copy" if self._admin.info.server_version >= 150000 else ""
        self._admin.execute(f"create database {name} template {template} {strategy}")
        return name

    def _url_of(self, name):
        return f"{self._server.url.rpartition('/')[0]}/{name}"
