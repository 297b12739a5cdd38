"""`postroad replay`, `rename` and `unsubscribe`."""

from datetime import datetime
from typing import Annotated

import typer

from postroad.cli.arguments import AsJson, StoreUrl, SubscriptionName, parse_time
from postroad.cli.loading import open_operations
from postroad.cli.output import print_result
from postroad.operations.controls.subscriptions import Subscriptions
from postroad.operations.errors import Refused

_FINISH_TIMEOUT = 10.0  # seconds, after which the command leaves the rest to a running bus


def replay(
    name: SubscriptionName,
    since: Annotated[
        datetime | None,
        typer.Option(parser=parse_time, metavar="TIME", help="The start. Without a zone, it is local."),
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(parser=parse_time, metavar="TIME", help="The end, exclusive.")
    ] = None,
    from_broker: Annotated[
        bool, typer.Option("--from-broker", help="Read them from Kafka, instead of the store.")
    ] = False,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Deliver a time range's events to a subscription again. Its handler's effects happen again."""
    subscriptions = open_operations(store).subscriptions
    if from_broker and until:
        raise Refused("a replay from the broker goes up to now: leave --until out")
    if from_broker:
        subscriptions.replay_from_broker(name, since)
        print_result(
            {"done": False}, f"The workers will read the events for {name} from the broker.", as_json
        )
    elif since is None:
        raise Refused("say where to begin: give --since, or --from-broker for all that Kafka keeps")
    else:
        subscriptions.replay(name, since, until)
        _finish(subscriptions, f"The events are queued for {name}.", as_json)


def rename(name: SubscriptionName, new_name: str, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Rename a subscription, with its backlog, dead letters and state."""
    open_operations(store).subscriptions.rename(name, new_name)
    print_result({"done": True}, f"{name} is now {new_name}. Give its handler that name too.", as_json)


def unsubscribe(
    name: SubscriptionName,
    force: Annotated[
        bool, typer.Option("--force", help="Even if workers still run it or events are unfinished.")
    ] = False,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Remove a subscription. Its commands wait for another handler."""
    subscriptions = open_operations(store).subscriptions
    subscriptions.unsubscribe(name, force)
    _finish(subscriptions, f"{name} is unsubscribed.", as_json)


def _finish(subscriptions: Subscriptions, success: str, as_json: bool) -> None:
    is_done = subscriptions.finish(_FINISH_TIMEOUT)
    line = success if is_done else "It is in progress, and any running bus will finish it."
    print_result({"done": is_done}, line, as_json)
