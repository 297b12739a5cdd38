"""A bus whose store is Django's default database, and which joins that database's transactions."""

import os
import threading
from collections.abc import Iterable
from typing import Any, Unpack

from asgiref.sync import sync_to_async

from postroad.bus import Bus
from postroad.core.messages.outgoing import SendOptions
from postroad.django.database import (
    default_connection,
    open_transaction,
    refuse_if_test_has_no_database,
    store_url,
)
from postroad.django.own_commits import sending_like_a_view
from postroad.sending.sender import Sender
from postroad.stores.protocol import Store

_switching = threading.Lock()


class ProjectBus(Bus):
    """Django's connections belong to threads, so the async methods run where the ORM's queries would."""

    _is_redirected = False  # by `--store` or a test harness
    _database: object = None  # the database's name and the process, when the store was last chosen

    def use_store(self, url: str | None) -> None:
        self._is_redirected, self._database = url is not None, None
        super().use_store(url)

    def close(self) -> None:
        if store := vars(self).get("store"):
            store.close()

    def _follow_database(self) -> None:
        """Django's test runner renames the database after the settings have been read, and may then fork."""
        database = default_connection().settings_dict["NAME"], os.getpid()
        if not self._is_redirected and database != self._database:
            with _switching:
                if database != self._database:
                    super().use_store(store_url())
                    self._database = database

    @property
    def store(self) -> Store:
        self._follow_database()
        return super().store

    @property
    def sender(self) -> Sender:
        self._follow_database()
        return super().sender

    def _or_open_transaction(self, tx: Any) -> Any:
        self._follow_database()
        if tx is None and not self._is_redirected:
            refuse_if_test_has_no_database()
        return open_transaction() if tx is None else tx

    def send(self, message: object, *, tx: Any = None, **options: Unpack[SendOptions]) -> str:
        with sending_like_a_view():
            return super().send(message, tx=self._or_open_transaction(tx), **options)

    def send_many(
        self, messages: Iterable[object], *, tx: Any = None, **options: Unpack[SendOptions]
    ) -> list[str]:
        with sending_like_a_view():
            return super().send_many(messages, tx=self._or_open_transaction(tx), **options)

    def cancel(self, id: str | None = None, *, tx: Any = None, **options: Any) -> int:
        with sending_like_a_view():
            return super().cancel(id, tx=self._or_open_transaction(tx), **options)

    async def asend(self, message: object, *, tx: Any = None, **options: Unpack[SendOptions]) -> str:
        if tx is not None:
            return await super().asend(message, tx=tx, **options)
        return await sync_to_async(self.send)(message, **options)

    async def asend_many(
        self, messages: Iterable[object], *, tx: Any = None, **options: Unpack[SendOptions]
    ) -> list[str]:
        if tx is not None:
            return await super().asend_many(messages, tx=tx, **options)
        return await sync_to_async(self.send_many)(messages, **options)

    async def acancel(self, id: str | None = None, *, tx: Any = None, **options: Any) -> int:
        if tx is not None:
            return await super().acancel(id, tx=tx, **options)
        return await sync_to_async(self.cancel)(id, **options)
