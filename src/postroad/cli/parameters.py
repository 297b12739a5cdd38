"""Arguments and options that several commands share."""

from datetime import datetime
from typing import Annotated

import typer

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
Letter = Annotated[str, typer.Argument(metavar="ID", help="The message's id, or the letter's ref.")]
Subscription = Annotated[str | None, typer.Option(help="Only this subscription: its name, or bus/name.")]
Name = Annotated[str, typer.Argument(metavar="SUBSCRIPTION", help="Its name, or bus/name.")]
Limit = Annotated[int, typer.Option(min=1, max=1_000_000, help="The most to show.")]
JsonLogs = Annotated[bool, typer.Option("--json", help="Log JSON Lines.")]


def local_time(given: str) -> datetime:
    """Local unless it names a zone."""
    try:
        return datetime.fromisoformat(given).astimezone()
    except (ValueError, OverflowError):
        raise typer.BadParameter("write a time such as 2030-01-31 or 2030-01-31T09:30:00Z") from None
