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
StoreUrls = Annotated[
    list[str] | None,
    typer.Option(
        "--store", metavar="URL", help="The store, instead of POSTROAD_STORE. Repeat it for several."
    ),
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
