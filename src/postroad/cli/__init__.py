"""The `postroad` command."""


def main() -> None:
    from postroad.cli.commands import main  # here, since workers import this package and need no Typer

    main()
