"""Registers the commands, and prints each Postroad error as one line."""

import io
import sys

import typer

from postroad.cli.commands import (
    console,
    contracts,
    controls,
    dead,
    demo,
    erase,
    migrate,
    reveal,
    run,
    send,
    serve,
    status,
    stuck,
    subscriptions,
    trace,
)
from postroad.cli.output import errors_as_one_line

app = typer.Typer(
    help="A durable message bus with the Enterprise Integration Patterns built in.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Its tracebacks show local variables, which may hold passwords.
)
app.add_typer(demo.app, name="demo")
app.command()(run.run)
app.command()(migrate.migrate)
app.command()(contracts.check)
app.command()(contracts.asyncapi)
app.command()(contracts.diagram)
app.command()(serve.serve)
app.command()(console.console)
app.command()(send.send)
app.command()(status.status)
app.command()(subscriptions.replay)
app.command()(subscriptions.rename)
app.command()(subscriptions.unsubscribe)
app.add_typer(dead.app, name="dead")
app.command()(trace.trace)
app.command()(trace.search)
app.command()(stuck.waiting)
app.add_typer(stuck.app, name="stuck")
app.command()(reveal.reveal)
app.command()(controls.tail)
app.command()(controls.pause)
app.command()(controls.resume)
app.command()(controls.limit)
app.command()(controls.trigger)
app.command()(controls.cancel)
app.add_typer(controls.detour, name="detour")
app.command()(erase.erase)
app.command()(controls.actions)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # The locale's encoding may not cover users' text.
    with errors_as_one_line():
        app(prog_name="postroad")
