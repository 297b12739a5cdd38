"""Prints reports, for people or as JSON. Every text goes through `harmless` on its way."""

import sys
from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING

from postroad.cli.terminal import harmless, harmless_json

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.table import Table
    from rich.text import Text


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

    return Text(harmless(str(value)), style)


def lines(value: str, style: str = "") -> "Text":
    from rich.text import Text

    return Text("\n".join(map(harmless, value.rstrip("\n").split("\n"))), style)


def table(*headings: str, numbers: Collection[str] = (), whole: Collection[str] = ()) -> "Table":
    from rich import box
    from rich.table import Table

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        is_number = heading in numbers
        made.add_column(
            heading,
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=is_number or heading in whole,
        )
    return made


def facts(**values: object) -> "Table":
    from rich.table import Table

    made = Table.grid(padding=(0, 2))
    made.add_column(style="dim")
    made.add_column(overflow="fold")
    for name, value in values.items():
        if value is not None:
            made.add_row(name, text(value))
    return made


def tell(line: str) -> None:
    """A remark beside the report, on standard error."""
    print(harmless(line), file=sys.stderr)


def print_json(value: object) -> None:
    print(harmless_json(value), flush=True)


def clock(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S")


def report(value: object, line: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        show(text(line))
