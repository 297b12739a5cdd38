"""`postroad demo`."""

from decimal import Decimal
from typing import Annotated, Any

import typer

from postroad.cli import input_file
from postroad.cli.output import print_json, print_stderr
from postroad.core.errors import InvalidMessage

app = typer.Typer()

_UNATTENDED_SECONDS = 12.0
_MAX_FILE = 12_000_000  # bytes, the same limit as the demo's folder source has


@app.callback(invoke_without_command=True)
def demo(
    context: typer.Context,
    exit: Annotated[bool, typer.Option("--exit", help="Stop by itself, after about half a minute.")] = False,
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this many seconds of traffic.")
    ] = None,
    kills: Annotated[
        int | None, typer.Option(min=0, help="Kill this many workers, in quick succession.")
    ] = None,
    store: Annotated[
        str | None, typer.Option(metavar="URL", help="An empty database. POSTROAD_STORE is ignored.")
    ] = None,
    broker: Annotated[
        str | None, typer.Option(metavar="URL", help="A broker to use. POSTROAD_BROKER is ignored.")
    ] = None,
) -> None:
    """Run a retailer's payments and orders, kill its workers, and check its books."""
    if context.invoked_subcommand:
        return
    from postroad.demo.simulation.launch import launch

    if not launch(store, broker, _UNATTENDED_SECONDS if exit and seconds is None else seconds, kills):
        raise typer.Exit(1)


@app.command()
def read(
    file: input_file.FileName,
    format: Annotated[
        str | None, input_file.option("csv, excel, xml or edifact. Default: from the suffix or content.")
    ] = None,
    encoding: input_file.Encoding = None,
    separator: input_file.Separator = None,
    decimal: input_file.DecimalMark = None,
    sheet: input_file.Sheet = None,
    column: Annotated[
        list[str] | None, input_file.option("FIELD=HEADING, such as quantity=Menge. Repeatable.")
    ] = None,
) -> None:
    """Print, as JSON, what the demo makes of an order confirmation: ORDRSP, UBL, CSV or Excel."""
    from postroad.demo.retail.documents import edifact, tables, ubl
    from postroad.demo.retail.documents.model import Reading
    from postroad.endpoints import File
    from postroad.formats import format_of

    readers: dict[str, Any] = {"edifact": edifact, "xml": ubl, "csv": tables, "excel": tables}
    with input_file.open_input(file) as stream:
        content = stream.read(_MAX_FILE + 1)
    if len(content) > _MAX_FILE:
        raise InvalidMessage(f"{file} is over the limit of 12 MB for a confirmation: split it")
    if (format := format.lower() if format else format_of(file, content)) not in readers:
        raise InvalidMessage(f"name the format of {file} with --format: {', '.join(readers)}")
    reading = Reading.of(
        File(file, content),
        readers[format].read_confirmations,
        format=format,
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        sheet=sheet,
        columns=input_file.parse_columns(column),
    )
    answers = []
    for each in reading.confirmations:
        lines = [
            {"item": it.item, "quantity": _number(it.quantity), "status": it.status} for it in each.lines
        ]
        answers.append({"order": each.order, "lines": lines})
        if each.status and not lines:
            print_stderr(f"order {each.order} is {each.status} as a whole, and the file lists no lines")
    if answers:
        print_json(answers)
    for fault in reading.faults:
        print_stderr(f"postroad: {fault}")
    if reading.faults:
        raise typer.Exit(1)


def _number(quantity: Decimal | None) -> float | None:
    return None if quantity is None else int(quantity) if quantity == int(quantity) else float(quantity)
