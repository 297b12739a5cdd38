"""Keeps the store in step with `manage.py migrate`, and with the life of a test database."""

from contextlib import closing
from typing import Any

from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS

from postroad.bus import Bus
from postroad.core.errors import PostroadError
from postroad.django.database import default_connection


class Migrating:
    """Receives `post_migrate`, which `flush` sends too, but without a plan."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._configured_name = default_connection().settings_dict["NAME"]

    def __call__(self, using: str, plan: object = None, **_: Any) -> None:
        if using != DEFAULT_DB_ALIAS:
            return
        is_test = default_connection().settings_dict["NAME"] != self._configured_name
        if is_test and plan is None:
            self._empty()
        elif is_test:  # Its store is made at first use, so that Django can still clone the database.
            self._bus.close()
            self._close_before_destroying(default_connection().creation)
        elif plan is not None:
            self._migrate()

    def _migrate(self) -> None:
        try:
            with closing(self._bus.store) as store:
                store.migrate()
        except PostroadError as error:
            raise CommandError(str(error)) from None

    def _empty(self) -> None:
        """A `TransactionTestCase` has ended, and the next one's ids must not count as duplicates."""
        if self._bus.store.exists():
            self._bus.store.pruning.erase_all()
        self._bus.use_store(None)

    def _close_before_destroying(self, creation: Any) -> None:
        """PostgreSQL refuses to drop a database that has connections, and Django has no signal for this."""
        destroy = creation.destroy_test_db

        def destroy_test_db(*arguments: Any, **named: Any) -> None:
            self._bus.close()
            destroy(*arguments, **named)

        creation.destroy_test_db = destroy_test_db
