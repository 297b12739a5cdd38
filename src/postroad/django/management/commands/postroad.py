"""`manage.py postroad`."""

import argparse
import os
from typing import Any
from unittest import mock

import typer
from django.core.management import BaseCommand, CommandError, CommandParser

from postroad.cli.commands import app
from postroad.cli.output import escape
from postroad.core.errors import PostroadError
from postroad.django import bus
from postroad.django.database import default_connection, is_in_memory

TARGET = "postroad.django.project:bus"


class Command(BaseCommand):
    help = "Run a postroad command on this project's bus and database."

    def create_parser(self, prog_name: str, subcommand: str, **named: Any) -> CommandParser:
        return super().create_parser(prog_name, subcommand, add_help=False, allow_abbrev=False, **named)

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("-h", "--help", action="store_true", dest="lists_commands")
        parser.add_argument("args", nargs=argparse.REMAINDER, help="A command and its options, such as run.")

    def handle(self, *arguments: str, lists_commands: bool = False, **_: Any) -> None:
        if is_in_memory(default_connection()):
            raise CommandError(
                "the default database is in memory, where no other process can reach it: name a file in "
                "DATABASES, or in a test use postroad.testing.Harness"
            )
        words = _with_target(_without_djangos_options(arguments))
        # In the environment, the database's password stays out of the list of processes.
        with mock.patch.dict(os.environ, POSTROAD_STORE=bus.store.address.url):
            try:
                app(["--help"] if lists_commands else words, prog_name="manage.py postroad")
            except PostroadError as error:
                raise CommandError(escape(str(error))) from None
            except SystemExit as exit:
                if exit.code:
                    raise


def _without_djangos_options(arguments: tuple[str, ...]) -> list[str]:
    """`manage.py` has already applied these, wherever they stand."""
    parser = CommandParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser.parse_known_args(arguments)[1]


def _with_target(words: list[str]) -> list[str]:
    """Insert the bus after the command's name, if the command takes one."""
    command: Any = typer.main.get_command(app)
    depth = 0
    while depth < len(words) and words[depth] in getattr(command, "commands", ()):
        command, depth = command.commands[words[depth]], depth + 1
    takes_bus = any(each.name in ("target", "targets") for each in command.params)
    return [*words[:depth], TARGET, *words[depth:]] if takes_bus else words
