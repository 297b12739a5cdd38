"""The `postroad` command.

`commands/` has a module for each command or group of commands. The other modules are what they share.
"""


def main() -> None:
    # Imported here, because workers import this package too and do not need Typer.
    from postroad.cli.commands import main

    main()
