"""The ids and filters with which the `dead` commands select letters."""

import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

import typer

from postroad.cli.arguments import parse_time
from postroad.operations import Refused, Selection

Command = Callable[..., None]


def _filter(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Filters", **more)


def _parameters(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Message ids, or refs.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every letter that matches the filters.")] = False,
    subscription: Annotated[str | None, _filter("Its name, or bus/name.")] = None,
    reason: Annotated[str | None, _filter("Such as failed, invalid or conflict.")] = None,
    group: Annotated[str | None, _filter("A group id from `dead groups`.")] = None,
    channel: Annotated[str | None, _filter("The channel's name.")] = None,
    key: Annotated[str | None, _filter("The message's ordering key.")] = None,
    error: Annotated[str | None, _filter("A part of the error's text.")] = None,
    since: Annotated[datetime | None, _filter("Died since then.", parser=parse_time, metavar="TIME")] = None,
    until: Annotated[datetime | None, _filter("Died up to then.", parser=parse_time, metavar="TIME")] = None,
) -> None:
    """Declares the shared parameters. Each filter is named after a field of `Selection`."""


def with_selection(requires_target: bool = False) -> Callable[[Command], Command]:
    """Replace a command's first parameter, a `Selection`, with the arguments of `_parameters`.

    Typer cannot share a group of options among commands, so this rewrites the signature that it reads.
    With `requires_target`, the command refuses to run without ids, `--group` or `--all`.
    """

    def decorate(command: Command) -> Command:
        shared = inspect.signature(_parameters).parameters
        own = list(inspect.signature(command).parameters.values())[1:]

        def run(ids: list[str] | None, every: bool, **given: Any) -> None:
            filters = {name: given.pop(name) for name in shared if name in given}
            if requires_target and not (ids or every or filters["group"]):
                raise Refused("say which letters: give their ids, a --group, or --all with any filters")
            if ids and every:
                raise Refused("give ids or --all, not both")
            command(Selection(ids=tuple(ids or ()), **filters), **given)

        run.__name__, run.__doc__ = command.__name__, command.__doc__
        vars(run).update(__signature__=inspect.Signature([*shared.values(), *own]))
        run.__annotations__ = {each.name: each.annotation for each in (*shared.values(), *own)}
        return run

    return decorate
