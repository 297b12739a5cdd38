"""A file that the command line names, and the options that say how to read it."""

import sys
from typing import IO, Annotated, Any

import typer

from postroad.core.errors import DeclarationError, PostroadError


def setting(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="What the file does not say about itself", **more)


def _separator(given: str | None) -> str | None:
    return "\t" if given in ("tab", "\\t") else given


FileName = Annotated[str, typer.Argument(metavar="FILE", help="The file, or - for standard input.")]
Encoding = Annotated[str | None, setting("Such as cp1252. Unset, UTF-8.")]
Separator = Annotated[str | None, setting("The character between CSV cells, or tab.", callback=_separator)]
DecimalMark = Annotated[str | None, setting("The decimal mark: . or ,")]
Sheet = Annotated[str | None, setting("Which Excel sheet.")]


def columns(pairs: list[str] | None) -> dict[str, str]:
    headings = {}
    for pair in pairs or ():
        field, equals, heading = pair.partition("=")
        if not equals:
            raise DeclarationError(
                f"--column is {pair!r}: write FIELD=HEADING, as in --column quantity=Menge"
            )
        headings[field] = heading
    return headings


def opened(file: str) -> IO[bytes]:
    """`-` is standard input."""
    try:
        return sys.stdin.buffer if file == "-" else open(file, "rb")
    except OSError as error:
        raise PostroadError(f"cannot read {file}: {error.strerror}") from None
