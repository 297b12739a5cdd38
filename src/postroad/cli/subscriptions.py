"""`postroad replay`, `rename` and `unsubscribe`."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli.operating import operations
from postroad.cli.output import report
from postroad.cli.parameters import AsJson, Name, StoreUrl, local_time

if TYPE_CHECKING:
    from postroad.operations.controls.subscriptions import Subscriptions

_PATIENCE = 10.0


def replay(
    name: Name,
    since: Annotated[
        datetime,
        typer.Option(parser=local_time, metavar="TIME", help="From then on. Without a zone, it is local."),
    ],
    until: Annotated[
        datetime | None, typer.Option(parser=local_time, metavar="TIME", help="Up to just before then.")
    ] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Deliver a time range's events to a subscription again. Its handler has its effects again."""
    subscriptions = operations(store).subscriptions
    subscriptions.replay(name, since, until)
    _finish(subscriptions, f"The events are in line for {name}.", as_json)


def rename(name: Name, new_name: str, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Rename a subscription, with its backlog, dead letters and state."""
    operations(store).subscriptions.rename(name, new_name)
    report({"done": True}, f"{name} is now {new_name}. Give its handler that name too.", as_json)


def unsubscribe(
    name: Name,
    force: Annotated[
        bool, typer.Option("--force", help="Even if workers still have it, and with its unfinished events.")
    ] = False,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """End a subscription. Its commands wait for another handler."""
    subscriptions = operations(store).subscriptions
    subscriptions.unsubscribe(name, force)
    _finish(subscriptions, f"{name} is unsubscribed.", as_json)


def _finish(subscriptions: "Subscriptions", success: str, as_json: bool) -> None:
    is_done = subscriptions.finish(_PATIENCE)
    line = success if is_done else "It is under way, and any running bus finishes it."
    report({"done": is_done}, line, as_json)
