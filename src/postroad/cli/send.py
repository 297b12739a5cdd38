"""`postroad send`."""

from typing import Annotated, Any

import typer

from postroad.cli.files import opened
from postroad.cli.loading import load_bus
from postroad.cli.parameters import AsJson, BrokerUrl, StoreUrl, Target
from postroad.core.errors import DeclarationError


def setting(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="What the file does not say about itself")


def send(
    target: Target,
    channel: Annotated[str, typer.Argument(metavar="CHANNEL", help="Where the records go.")],
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file, or - for standard input.")],
    format: Annotated[
        str | None, setting("json, csv, excel, xml or edifact. Unset, the suffix says.")
    ] = None,
    encoding: Annotated[str | None, setting("Such as cp1252. Unset, UTF-8.")] = None,
    separator: Annotated[str | None, setting("The character between CSV cells, or tab.")] = None,
    decimal: Annotated[str | None, setting("The decimal mark: . or ,")] = None,
    date_order: Annotated[str | None, setting("dmy, mdy or ymd.")] = None,
    sheet: Annotated[str | None, setting("Which Excel sheet.")] = None,
    column: Annotated[list[str] | None, setting("FIELD=HEADING, or FIELD=an XML path. Repeatable.")] = None,
    element: Annotated[str | None, setting("Which XML element is a record.")] = None,
    type: Annotated[str | None, setting("The records' type, if the channel carries several.")] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Send the records of a JSON, JSON Lines, CloudEvents, CSV, Excel, XML or EDIFACT file."""
    # Here, so that the other commands start without the file readers.
    from postroad.cli.channels import channel_types
    from postroad.cli.sending import Sending
    from postroad.engine.records import FileMessages

    bus = load_bus(target, store, broker)
    with opened(file) as stream:
        messages = FileMessages(
            stream,
            channel,
            channel_types(bus, channel, type),
            bus.name,
            name="" if file == "-" else file,
            fresh_ids=file == "-",
            format=format and format.lower(),
            encoding=encoding,
            separator="\t" if separator in ("tab", "\\t") else separator,
            decimal=decimal,
            date_order=date_order and date_order.lower(),
            sheet=sheet,
            columns=dict(map(column_setting, column or ())),
            element=element,
        )
        is_clean = Sending(bus, messages, stream, "standard input" if file == "-" else file).run(as_json)
    if not is_clean:
        raise typer.Exit(1)


def column_setting(pair: str) -> tuple[str, str]:
    field, equals, heading = pair.partition("=")
    if not equals:
        raise DeclarationError(f"--column is {pair!r}: write FIELD=HEADING, as in --column quantity=Menge")
    return field, heading
