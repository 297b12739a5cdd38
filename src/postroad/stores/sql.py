"""Named queries, and the one dialect in which those that are off the hot path serve both stores.

In that dialect a table is `postroad.name`, the store's clock is `postroad.now()`, a parameter is
`:name`, and `in :name` takes a list.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import msgspec

from postroad.core.address import Dialect
from postroad.core.messages.delivery import Delivery, Transition
from postroad.core.messages.outgoing import Outgoing
from postroad.drivers.protocol import Rows

PARAMETER = re.compile(r"(?<![:\w]):(\w+)")
LIST_PARAMETER = re.compile(r"\bin :(\w+)")


class Session(Protocol):
    """Runs a query in the shared dialect."""

    def __call__(self, sql: str, /, **parameters: Any) -> Rows: ...


Send = Callable[[Sequence[Outgoing]], object]
Answer = Callable[[list[int]], object]


class Database(Protocol):
    """A store's own connections. Only code under `stores/` gets to see one."""

    dialect: Dialect

    def reading(self) -> AbstractContextManager[Session]:
        """A connection in autocommit."""

    def snapshot(self) -> AbstractContextManager[Session]:
        """A transaction for reading, whose queries all see the store as it was at one moment."""

    def writing(self) -> AbstractContextManager[Session]:
        """A durable transaction."""

    def sending(self) -> AbstractContextManager[tuple[Session, Send, Answer]]:
        """A durable transaction in which messages can be stored too, and cancelled requests answered."""


# Runs after the migrations. It calls its second argument, which takes a lock, before it writes.
Setup = Callable[[Session, Callable[[], None]], None]

# Claim queries select these by name, so that their columns cannot drift from the fields.
DELIVERY_COLUMNS = ", ".join(f'claimed."{name}"' for name in Delivery.__struct_fields__)


def transition_parameters(transition: Transition) -> dict[str, Any]:
    """Its fields as the statements that settle take them."""
    return msgspec.structs.asdict(transition) | {"wait": transition.wait and transition.wait.encode()}


class Queries:
    """The queries in the .sql file beside a module, each under a line `-- name: its_name`."""

    def __init__(self, module_file: str) -> None:
        _, *sections = re.split(
            r"^-- name: (\w+)\n", Path(module_file).with_suffix(".sql").read_text(), flags=re.M
        )
        for name, sql in zip(sections[::2], sections[1::2], strict=True):
            setattr(self, name, re.sub(r"\s*-- .*", "", sql).strip().removesuffix(";"))

    def for_dialect(self, name: str, dialect: Dialect) -> str:
        """A query that is written once for each database, as `name_sqlite` and `name_postgresql`."""
        return str(getattr(self, f"{name}_{dialect}"))

    def __getattr__(self, name: str) -> str:
        raise AttributeError(f"there is no query named {name}")


def scripts(folder: Path) -> list[str]:
    """A folder's .sql files, in the order of their numbers."""
    return [path.read_text() for path in sorted(folder.glob("*.sql"))]


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
