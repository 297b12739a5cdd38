"""An application's own SQLAlchemy engine and sessions."""

from uuid import uuid4

from sqlalchemy import AsyncAdaptedQueuePool, create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

# As SQLAlchemy's manual advises behind PgBouncer.
UNCACHED = {
    "statement_cache_size": 0,
    "prepared_statement_cache_size": 0,
    "prepared_statement_name_func": lambda: f"__asyncpg_{uuid4()}__",
}


def engine_for(url, driver, **options):
    """`driver` is PostgreSQL's. For SQLite, it only says whether the engine is async."""
    scheme, _, rest = url.partition(":")
    if scheme == "sqlite":
        url = f"sqlite+aiosqlite:{rest}" if "async" in driver else url
        if "async" in driver:
            options.setdefault("poolclass", AsyncAdaptedQueuePool)  # Early SQLAlchemy 2.0 has no pool here.
    else:
        url = f"postgresql+{driver}:{rest}"
        options |= {"connect_args": UNCACHED} if driver == "asyncpg" else {}
    return (create_async_engine if "async" in driver else create_engine)(url, **options)


def session_factory(url, driver):
    return (async_sessionmaker if "async" in driver else sessionmaker)(engine_for(url, driver))
