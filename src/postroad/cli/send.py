"""`postroad send`."""

from functools import partial
from typing import Annotated

import typer

from postroad.cli.files import DecimalMark, Encoding, FileName, Separator, Sheet, columns, opened, setting
from postroad.cli.loading import load_bus
from postroad.cli.parameters import AsJson, BrokerUrl, StoreUrl, Target


def send(
    target: Target,
    channel: Annotated[str, typer.Argument(metavar="CHANNEL", help="Where the records go.")],
    file: FileName,
    format: Annotated[
        str | None, setting("json, csv, excel, xml or edifact. Unset, the suffix says.")
    ] = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: DecimalMark = None,
    date_order: Annotated[str | None, setting("dmy, mdy or ymd.")] = None,
    sheet: Sheet = None,
    column: Annotated[list[str] | None, setting("FIELD=HEADING, or FIELD=an XML path. Repeatable.")] = None,
    element: Annotated[str | None, setting("Which XML element is a record.")] = None,
    type: Annotated[str | None, setting("The records' type, if the channel carries several.")] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A header for every record. Repeatable.")
    ] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Send the records of a JSON, JSON Lines, CloudEvents, CSV, Excel, XML or EDIFACT file."""
    # Here, so that the other commands start without the file readers.
    from postroad.cli.channels import channel_types
    from postroad.cli.headers import apply_headers, parsed_headers
    from postroad.cli.sending import Sending
    from postroad.sending.file_messages import FileMessages

    headers = parsed_headers(header)
    bus = load_bus(target, store, broker)
    with opened(file) as stream:
        messages = FileMessages(
            stream,
            channel,
            channel_types(bus, channel, type),
            bus.name,
            name="" if file == "-" else file,
            fresh_ids=file == "-",
            add_headers=partial(apply_headers, bus.sender.service.send_hooks, headers),
            format=format and format.lower(),
            encoding=encoding,
            separator=separator,
            decimal=decimal,
            date_order=date_order and date_order.lower(),
            sheet=sheet,
            columns=columns(column),
            element=element,
        )
        is_clean = Sending(bus, messages, stream, "standard input" if file == "-" else file).run(as_json)
    if not is_clean:
        raise typer.Exit(1)
