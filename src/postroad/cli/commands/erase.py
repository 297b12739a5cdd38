"""`postroad erase`: removes one person's or tenant's data from the store."""

import sys
from typing import Annotated

import typer

from postroad.cli.arguments import AsJson, StoreUrl
from postroad.cli.loading import open_operations
from postroad.cli.output import console, print_json, print_stderr, text
from postroad.operations import Refused, Subject
from postroad.operations.erasure.api import DEFAULT_TIMEOUT
from postroad.operations.erasure.run import Erased
from postroad.operations.wording import counted


def erase(
    key: Annotated[list[str] | None, typer.Option(help="The messages with this key.")] = None,
    tenant: Annotated[list[str] | None, typer.Option(help="The messages of this tenant.")] = None,
    id: Annotated[list[str] | None, typer.Option(help="The messages with this id.")] = None,
    channel: Annotated[list[str] | None, typer.Option(help="Only on this channel. Can be repeated.")] = None,
    spare: Annotated[
        list[str] | None,
        typer.Option(metavar="SUBSCRIPTION", help="Keep its state and what it sent. Can be repeated."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the counts.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    timeout: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for running handlers and for blobs.")
    ] = DEFAULT_TIMEOUT,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Erase a key's, tenant's or id's messages, and all they caused. Exits 1 if it must be run again."""
    subject = Subject(
        key=_one("key", key),
        tenant=_one("tenant", tenant),
        id=_one("id", id),
        channels=tuple(channel or ()),
        spare=tuple(spare or ()),
    )
    erasure = open_operations(store).erasure
    preview = erasure.preview(subject)
    if not (preview.messages or preview.states):
        print_stderr(
            "Nothing is left that matches. Names are matched exactly, as `postroad search` shows them."
        )
    if dry_run:
        return print_json(preview) if as_json else _show("Would erase", preview)
    _show("This erases", preview, stderr=True)
    if not yes:
        if not sys.stdin.isatty():
            raise Refused("nothing was erased, as there is no terminal to confirm on: add --yes")
        typer.confirm("It cannot be undone. Continue?", abort=True, err=True)
    erased = erasure.erase(subject, timeout)
    if as_json:
        print_json(erased)
    else:
        _show("Erased", erased)
    for reason in erased.remaining:
        print_stderr(f"Not complete. {reason} Then run this command again.")
    raise typer.Exit(bool(erased.remaining))


def _one(option: str, values: list[str] | None) -> str | None:
    """Of a repeated option the last would count, and the others' data would seem erased."""
    if values and len(values) > 1:
        raise Refused(f"--{option} is given {len(values)} times: run the command once for each")
    return values[0] if values else None


def _show(verb: str, erased: Erased, stderr: bool = False) -> None:
    effects = f", of which {erased.effects:,} followed from the others" if erased.effects else ""
    lines = [f"{verb} {counted(erased.messages, 'message')}{effects}."]
    for heading, counts in (
        ("By channel", erased.channels),
        ("Unfinished, and never to be handled", erased.unfinished),
        ("Open groups, gaps, processes and workflows", erased.states),
    ):
        if counts:
            lines.append(f"  {heading}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}")
    if erased.blobs:
        lines.append(f"  Blobs, unless they are shared: {erased.blobs:,}")
    for line in lines:
        console(stderr).print(text(line))
