"""The least privileges for each kind of role that uses a PostgreSQL store."""

from collections.abc import Iterator, Sequence

from psycopg.sql import Identifier

from postroad.stores.protocol import Grant
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

_HAS_MAINTAIN = 170000  # Before PostgreSQL 17, only a table's owner may vacuum it.


def granting(grants: Sequence[Grant], server_version: int) -> Iterator[str]:
    for kind, role in grants:
        scripts = [getattr(QUERIES, kind)]
        if kind == "app" and server_version >= _HAS_MAINTAIN:
            scripts.append(QUERIES.app_maintenance)
        for script in scripts:
            yield script.replace("ROLE", Identifier(role).as_string(None))
