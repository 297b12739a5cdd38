"""`postroad reveal`: shows what is hidden of a sensitive message."""

from typing import Annotated

import typer

from postroad.cli.arguments import AsJson, StoreUrl
from postroad.cli.loading import open_operations
from postroad.cli.output import lines, print_json, print_stderr, show, text, timestamp
from postroad.operations import Refused


def reveal(
    id: Annotated[
        str | None, typer.Argument(metavar="ID", help="The message's id, or the letter's ref.")
    ] = None,
    number: Annotated[int | None, typer.Option(help="The message's number, if several share the id.")] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Show a sensitive message's hidden errors, and its body if that is hidden whole. This is recorded."""
    if (message := id if number is None else number) is None:
        raise Refused("say which message: give its id, or --number")
    revealed = open_operations(store).secrets.reveal(message)
    print_stderr("This may show sensitive values, and is recorded in the audit log.")
    if as_json:
        print_json(revealed)
        return
    for each in revealed.errors:
        show(text(f"{timestamp(each.at)}  {each.subscription}", "bold"), lines(each.error))
        show(*([lines(each.traceback, "dim")] if each.traceback else []), "")
    if body := revealed.body:
        show(text("Body, as Base64" if body.form == "base64" else "Body", "bold"), lines(body.text))
