"""A file that the command line names, and the options that say how to read it."""

import sys
from typing import IO, Annotated, Any

import typer

from postroad.core.errors import DeclarationError, PostroadError


def option(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="File format", **more)


def _separator(given: str | None) -> str | None:
    return "\t" if given in ("tab", "\\t") else given


FileName = Annotated[str, typer.Argument(metavar="FILE", help="The file, or - for standard input.")]
Encoding = Annotated[str | None, option("Such as cp1252. Default: UTF-8.")]
Separator = Annotated[str | None, option("The character between CSV cells, or tab.", callback=_separator)]
DecimalMark = Annotated[str | None, option("The decimal mark: . or ,")]
Sheet = Annotated[str | None, option("The Excel sheet to read.")]


def parse_columns(pairs: list[str] | None) -> dict[str, str]:
    headings = {}
    for pair in pairs or ():
        field, equals, heading = pair.partition("=")
        if not equals:
            raise DeclarationError(
                f"--column is {pair!r}: write FIELD=HEADING, as in --column quantity=Menge"
            )
        headings[field] = heading
    return headings


def open_input(file: str) -> IO[bytes]:
    """Open a file that the command line names. `-` is standard input."""
    try:
        return sys.stdin.buffer if file == "-" else open(file, "rb")
    except OSError as error:
        raise PostroadError(f"cannot read {file}: {error.strerror}") from None
