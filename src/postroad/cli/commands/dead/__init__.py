"""`postroad dead`."""

import typer

from postroad.cli.commands.dead import fixing, viewing

app = typer.Typer(help="Inspect and fix dead letters.", no_args_is_help=True)
app.add_typer(viewing.app)
app.add_typer(fixing.app)
