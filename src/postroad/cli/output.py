"""Prints reports, as text or as JSON, with control characters escaped.

Rich is imported on first use, because workers import this module for their logs.
"""

import re
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from postroad.core.errors import PostroadError

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text

# C0 and C1 control characters, line separators, bidirectional overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@contextmanager
def errors_as_one_line() -> Iterator[None]:
    try:
        yield
    except PostroadError as error:
        sys.exit(f"postroad: {escape(str(error))}")


def escape(text: str) -> str:
    """Return one line with control characters as escapes, so that users' text cannot drive the terminal."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def escaped_json(value: object) -> str:
    """Return one line of JSON, escaping even the control characters that JSON allows."""
    json = msgspec.json.encode(value, enc_hook=str).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json)


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    # In a pipe nothing is wrapped, so that an id can be found and copied.
    return Console(stderr=stderr, width=None if is_terminal else 10_000, markup=False, highlight=False)


def show(*parts: "RenderableType") -> None:
    out = console()
    for part in parts:
        out.print(part)


def text(value: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(escape(str(value)), style)


def lines(value: str, style: str = "") -> "Text":
    """Like `text`, but keeps line breaks."""
    from rich.text import Text

    return Text("\n".join(map(escape, value.rstrip("\n").split("\n"))), style)


def table(*headings: str, numbers: Collection[str] = (), no_wrap: Collection[str] = ()) -> "Table":
    """Make an empty table. The columns named in `numbers` are right-aligned."""
    from rich import box
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_number = heading in numbers
        grid.add_column(
            heading,
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=is_number or heading in no_wrap,
        )
    return grid


def key_values(**values: object) -> "Table":
    from rich.table import Table

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for name, value in values.items():
        if value is not None:
            grid.add_row(name, text(value))
    return grid


def scheduling(tenant: str | None, priority: int) -> str:
    """Describe a message's tenant and priority, where they are set, for the end of a line about it."""
    return (f", tenant {tenant}" if tenant else "") + (f", priority {priority}" if priority else "")


def print_stderr(line: str) -> None:
    print(escape(line), file=sys.stderr)


def print_json(value: object) -> None:
    print(escaped_json(value), flush=True)


def timestamp(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def print_result(value: object, line: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        show(text(line))
