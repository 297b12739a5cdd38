"""Named queries, and the one dialect in which those that are off the hot path serve both stores.

In that dialect a table is `postroad.name`, the store's clock is `postroad.now()`, a parameter is
`:name`, and `in :name` takes a list.
"""

import re
from pathlib import Path
from typing import Any, Protocol

import msgspec

from postroad.drivers.protocol import Rows

PARAMETER = re.compile(r"(?<![:\w]):(\w+)")
LIST_PARAMETER = re.compile(r"\bin :(\w+)")


class Session(Protocol):
    """Runs a query in the shared dialect."""

    def __call__(self, sql: str, /, **parameters: Any) -> Rows: ...


class Queries:
    """The queries in the .sql file beside a module, each under a line `-- name: its_name`."""

    def __init__(self, module_file: str) -> None:
        _, *sections = re.split(
            r"^-- name: (\w+)\n", Path(module_file).with_suffix(".sql").read_text(), flags=re.M
        )
        for name, sql in zip(sections[::2], sections[1::2], strict=True):
            setattr(self, name, re.sub(r"\s*-- .*", "", sql).strip().removesuffix(";"))

    def __getattr__(self, name: str) -> str:
        raise AttributeError(f"there is no query named {name}")


def scripts(folder: Path) -> list[str]:
    """A folder's .sql files, in the order of their numbers."""
    return [path.read_text() for path in sorted(folder.glob("*.sql"))]


def json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()
