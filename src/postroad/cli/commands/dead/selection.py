"""The ids and filters with which the `dead` commands select letters."""

import functools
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


def _selection(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Message ids, or refs.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every letter that matches the filters.")] = False,
    subscription: Annotated[str | None, _filter("Its name, or bus/name.")] = None,
    reason: Annotated[str | None, _filter("Such as failed, invalid or conflict.")] = None,
    group: Annotated[str | None, _filter("A group id from `dead groups`.")] = None,
    channel: Annotated[str | None, _filter("The channel's name.")] = None,
    key: Annotated[str | None, _filter("The message's ordering key.")] = None,
    error: Annotated[str | None, _filter("A part of the error's text.")] = None,
    since: Annotated[
        datetime | None, _filter("Died at or after this time.", parser=parse_time, metavar="TIME")
    ] = None,
    until: Annotated[
        datetime | None, _filter("Died up to this time.", parser=parse_time, metavar="TIME")
    ] = None,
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


def with_selection(requires_target: bool = False) -> Callable[[Command], Command]:
    """Replace a command's first parameter, a `Selection`, with the arguments of `_selection`.

    Typer cannot share a group of options among commands, so this rewrites the signature that it reads.
    With `requires_target`, the command refuses to run without ids, `--group` or `--all`.
    """

    def decorate(command: Command) -> Command:
        shared = inspect.signature(_selection).parameters
        own = list(inspect.signature(command).parameters.values())[1:]

        def run(**given: Any) -> None:
            chosen = {name: given.pop(name) for name in shared}
            if requires_target and not (chosen["ids"] or chosen["every"] or chosen["group"]):
                raise Refused("say which letters: give their ids, a --group, or --all with any filters")
            command(_selection(**chosen), **given)

        functools.update_wrapper(run, command, assigned=("__name__", "__doc__"))
        vars(run).update(__signature__=inspect.Signature([*shared.values(), *own]))
        del vars(run)["__wrapped__"]
        run.__annotations__ = {each.name: each.annotation for each in (*shared.values(), *own)}
        return run

    return decorate
