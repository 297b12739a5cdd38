"""Arguments and options that several commands share."""

import sys
from datetime import datetime
from typing import IO, Annotated, Any

import typer

from postroad.core.errors import DeclarationError, PostroadError

Target = Annotated[
    str, typer.Argument(metavar="APP:BUS", help="The module and the variable that hold the bus.")
]
StoreUrl = Annotated[
    str | None, typer.Option("--store", metavar="URL", help="The store, instead of POSTROAD_STORE.")
]
BrokerUrl = Annotated[
    str | None, typer.Option("--broker", metavar="URL", help="The broker, instead of POSTROAD_BROKER.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LetterId = Annotated[str, typer.Argument(metavar="ID", help="The message's id, or the letter's ref.")]
SubscriptionFilter = Annotated[
    str | None, typer.Option(help="Only this subscription: its name, or bus/name.")
]
SubscriptionName = Annotated[str, typer.Argument(metavar="SUBSCRIPTION", help="Its name, or bus/name.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="The maximum number to show.")]
JsonLogs = Annotated[bool, typer.Option("--json", help="Log JSON Lines.")]


def parse_time(given: str) -> datetime:
    """Parse an ISO 8601 time. Without a zone, it is local time."""
    try:
        return datetime.fromisoformat(given).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter("write a time such as 2030-01-31 or 2030-01-31T09:30:00Z") from None


def format_option(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="File format", **more)


def _separator(given: str | None) -> str | None:
    return "\t" if given in ("tab", "\\t") else given


FileName = Annotated[str, typer.Argument(metavar="FILE", help="The file, or - for standard input.")]
Encoding = Annotated[str | None, format_option("Such as cp1252. Default: UTF-8.")]
Separator = Annotated[
    str | None, format_option("The character between CSV cells, or tab.", callback=_separator)
]
DecimalMark = Annotated[str | None, format_option("The decimal mark: . or ,")]
Sheet = Annotated[str | None, format_option("The Excel sheet to read.")]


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
