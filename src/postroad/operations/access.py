"""Checks that the store exists before an operation uses it, since no operation may create one."""

from contextlib import AbstractContextManager

from postroad.operations.errors import NoStore
from postroad.stores.admin.access import AdminReader, AdminTransaction
from postroad.stores.protocol import Store


def require_store(store: Store) -> None:
    if not store.exists():
        if store.is_outdated():
            raise NoStore(f"the store at {store.address} has an older format: run `postroad migrate` first")
        raise NoStore(
            f"there is no store at {store.address}: name yours with --store or POSTROAD_STORE, "
            "or create it with `postroad migrate`"
        )


class Access:
    """One operator's access to a store."""

    def __init__(self, store: Store, operator: str) -> None:
        self.operator = operator
        self._store = store
        self._exists = False

    @property
    def store(self) -> Store:
        if not self._exists:
            require_store(self._store)
            self._exists = True
        return self._store

    def reader(self) -> AbstractContextManager[AdminReader]:
        return self.store.admin.reader()

    def transaction(self) -> AbstractContextManager[AdminTransaction]:
        return self.store.admin.transaction()
