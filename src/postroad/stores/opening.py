"""Picks the store for an address. Nothing connects until it is used."""

from postroad.core.address import Address
from postroad.core.errors import MissingExtra
from postroad.stores.protocol import Store
from postroad.stores.sqlite.store import SqliteStore


def open_store(address: Address) -> Store:
    if address.dialect == "sqlite":
        return SqliteStore(address)
    try:
        from postroad.stores.postgres.store import PostgresStore
    except ImportError:
        raise MissingExtra("A PostgreSQL store", "postgres") from None
    return PostgresStore(address)
