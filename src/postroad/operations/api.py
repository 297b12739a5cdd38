"""The one object through which all operations are reached."""

from postroad.core.address import Address
from postroad.operations.access import Access
from postroad.operations.status import Status, read_status
from postroad.stores.opening import open_store
from postroad.stores.protocol import Store


class Operations:
    """Takes a store or its URL; unset, that comes from `POSTROAD_STORE`. Safe across threads."""

    def __init__(self, store: Store | str | None = None, operator: str = "unknown") -> None:
        self.store = store if isinstance(store, Store) else open_store(Address.of(store))
        self._access = Access(self.store, operator)

    def status(self, depth: int = 1) -> Status:
        """Counts stop at their limits, times `depth`, and `at_least` then names them."""
        with self._access.reading() as sql:
            return read_status(sql, depth)

    def close(self) -> None:
        self.store.close()
