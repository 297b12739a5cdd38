"""The arguments by which the `dead` commands choose letters."""

import functools
import inspect
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

import typer

from postroad.cli.parameters import local_time
from postroad.operations import Refused, Selection

Command = Callable[..., None]


def _filter(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Filters", **more)


def _selection(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Message ids, or refs.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every letter that the filters allow.")] = False,
    subscription: Annotated[str | None, _filter("Its name, or bus/name.")] = None,
    reason: Annotated[str | None, _filter("Such as failed, invalid or conflict.")] = None,
    group: Annotated[str | None, _filter("As `dead groups` names it.")] = None,
    channel: Annotated[str | None, _filter("The channel's name.")] = None,
    key: Annotated[str | None, _filter("The key that orders it.")] = None,
    error: Annotated[str | None, _filter("A part of the error's text.")] = None,
    since: Annotated[
        datetime | None, _filter("Died from then on.", parser=local_time, metavar="TIME")
    ] = None,
    until: Annotated[datetime | None, _filter("Died up to then.", parser=local_time, metavar="TIME")] = None,
) -> Selection:
    if ids and every:
        raise Refused("give ids or --all, not both")
    return Selection(
        ids=tuple(ids or ()),
        subscription=subscription,
        reason=reason,
        group=group,
        channel=channel,
        key=key,
        error=error,
        since=since,
        until=until,
    )


def selecting(must_say_all: bool = False) -> Callable[[Command], Command]:
    """Gives a command these arguments in place of its first parameter, a `Selection`."""

    def decorate(command: Command) -> Command:
        shared = inspect.signature(_selection).parameters
        own = list(inspect.signature(command).parameters.values())[1:]

        def run(**given: Any) -> None:
            chosen = {name: given.pop(name) for name in shared}
            if must_say_all and not (chosen["ids"] or chosen["every"] or chosen["group"]):
                raise Refused("say which letters: give their ids, a --group, or --all with any filters")
            command(_selection(**chosen), **given)

        functools.update_wrapper(run, command, assigned=("__name__", "__doc__"))
        vars(run).update(__signature__=inspect.Signature([*shared.values(), *own]))
        del vars(run)["__wrapped__"]
        run.__annotations__ = {each.name: each.annotation for each in (*shared.values(), *own)}
        return run

    return decorate
