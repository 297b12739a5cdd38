"""Gathers the commands, and turns Postroad's errors into one line."""

import io
import sys

import typer

from postroad.cli import (
    console,
    contracts,
    control,
    dead,
    demo,
    run,
    send,
    serve,
    status,
    subscriptions,
    trace,
)
from postroad.cli.terminal import harmless
from postroad.core.errors import PostroadError

app = typer.Typer(
    help="A durable message bus with the Enterprise Integration Patterns built in.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks show local variables, and so passwords
)
app.callback()(lambda: None)
app.add_typer(demo.app, name="demo")
app.command()(run.run)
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
app.command()(trace.waiting)
app.command()(control.tail)
app.command()(control.pause)
app.command()(control.resume)
app.command()(control.limit)
app.add_typer(control.detour, name="detour")
app.command()(control.actions)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # whatever the locale, as users' text may be anything
    try:
        app(prog_name="postroad")
    except PostroadError as error:
        sys.exit(f"postroad: {harmless(str(error))}")
