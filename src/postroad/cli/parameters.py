"""Arguments and options that several commands share."""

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
