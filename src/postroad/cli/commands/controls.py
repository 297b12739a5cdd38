"""The control bus: `pause`, `resume`, `limit`, `trigger`, `cancel`, `detour`, `tail` and `actions`."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

import msgspec
import typer

from postroad.cli.arguments import AsJson, Limit, StoreUrl, SubscriptionName
from postroad.cli.loading import open_operations
from postroad.cli.output import print_json, print_stderr, show, table, text, timestamp
from postroad.operations import Refused
from postroad.operations.wording import counted

detour = typer.Typer(help="Put a filter before a running handler.", no_args_is_help=True)


def pause(subscription: SubscriptionName, store: StoreUrl = None) -> None:
    """Stop a subscription from taking messages. They are still accepted, and wait."""
    if open_operations(store).control.pause(subscription):
        return show(text(f"{subscription} is paused. What is running will finish."))
    return show(text(f"{subscription} was paused already."))


def resume(subscription: SubscriptionName, store: StoreUrl = None) -> None:
    """Resume a paused subscription."""
    has_changed = open_operations(store).control.resume(subscription)
    show(text(f"{subscription} {'is resumed' if has_changed else 'was not paused'}."))


def limit(
    subscription: SubscriptionName,
    concurrency: Annotated[int | None, typer.Option(help="Messages at once, across all workers.")] = None,
    rate: Annotated[float | None, typer.Option(help="Messages a second, across all workers.")] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Restore the limits that the code declares.")
    ] = False,
    store: StoreUrl = None,
) -> None:
    """Override a subscription's concurrency or rate, until it is reset."""
    if concurrency is None and rate is None and not reset:
        raise Refused("give --concurrency, --rate or --reset")
    given: dict[str, Any] = {"concurrency": concurrency, "rate": rate}
    limits = {name: value for name, value in given.items() if value is not None or reset}
    if not open_operations(store).control.set_limits(subscription, **limits):
        show(text(f"{subscription} had these limits already."))
        return
    if "concurrency" in limits:
        show(text(f"{subscription}: concurrency {concurrency or 'as declared'}"))
    if "rate" in limits:
        show(text(f"{subscription}: rate {f'{rate:g} a second' if rate else 'as declared'}"))


def trigger(
    schedule: Annotated[str, typer.Argument(metavar="SCHEDULE", help="Its name, or bus/name.")],
    store: StoreUrl = None,
) -> None:
    """Run a schedule now, beside its usual ticks."""
    open_operations(store).control.trigger(schedule)
    show(text(f"{schedule} has a tick queued."))


def cancel(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="A message's id.")] = None,
    correlation_id: Annotated[str | None, typer.Option(help="Stop this whole conversation instead.")] = None,
    channel: Annotated[str | None, typer.Option(help="If messages on several channels have the id.")] = None,
    store: StoreUrl = None,
) -> None:
    """Withdraw a message that has not begun, or stop a conversation. Exits 1 if it is too late."""
    count = open_operations(store).control.cancel(id, correlation_id=correlation_id, channel=channel)
    if id and not count:
        raise Refused(f"{id!r} was not withdrawn, as it is running or has ended: see `postroad trace`")
    stopped = " Its processes, workflows and async handlers are being stopped." if correlation_id else ""
    show(text(f"Withdrew {counted(count, 'message')}.{stopped}"))


@detour.command("add")
def add_detour(
    subscription: SubscriptionName,
    via: Annotated[
        str, typer.Option(metavar="FILTER", help="A subscription with an on= and a to= of its own.")
    ],
    store: StoreUrl = None,
) -> None:
    """Send a subscription's messages through a filter first."""
    open_operations(store).control.add_detour(subscription, via)
    show(text(f"New messages for {subscription} go through {via}."))


@detour.command("remove")
def remove_detour(subscription: SubscriptionName, store: StoreUrl = None) -> None:
    """End a detour at once. What its filter still has goes back to the subscription, in order."""
    ended = open_operations(store).control.remove_detour(subscription)
    show(text(f"{ended} New messages go straight to {subscription}."))


@detour.command("list")
def list_detours(as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Show the active detours."""
    detours = open_operations(store).control.detours()
    if as_json:
        return print_json(detours)
    paths = [" → ".join([", ".join(each.channels), each.via, each.subscription]) for each in detours]
    return show(*map(text, paths or ["No detours."]))


def tail(
    channel: Annotated[
        str, typer.Argument(metavar="CHANNEL", help="A name, or a pattern such as 'orders.#'.")
    ],
    count: Annotated[int | None, typer.Option(min=1, help="Exit after this many.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    store: StoreUrl = None,
) -> None:
    """Print a channel's messages as they are accepted."""
    stream = open_operations(store).tail(channel)
    next(stream)  # The first step validates the channel and sets the starting position.
    print_stderr(f"Watching {channel}. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        for seen in islice(filter(None, stream), count):
            message, body = seen.message, seen.content.body
            if as_json:
                print_json(seen)
                continue
            shown = msgspec.json.format(body.text, indent=0) if body.form == "json" else body.text
            show(
                text(f"{timestamp(message.accepted_at)}  ", "dim")
                + text(f"{message.channel}  ", "cyan")
                + text(f"{message.id}  ", "bold")
                + text(shown or f"({body.form})")
            )


def actions(limit: Limit = 50, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Show what operators have done, newest first."""
    done = open_operations(store).actions(limit=limit)
    if as_json:
        return print_json(done)
    grid = table("number", "when", "operator", "action", "on", "messages", numbers=["number", "messages"])
    for each in done:
        ids = ", ".join(message.id for message in each.messages) + ", …" * (
            0 < len(each.messages) < each.letters
        )
        subscriptions = dict.fromkeys(
            [each.subscription, *(message.subscription for message in each.messages)]
        )
        on = " ".join(filter(None, [*subscriptions, ids, each.remark]))
        grid.add_row(
            text(each.number),
            text(timestamp(each.at), "dim"),
            *map(text, (each.operator, each.verb, on, each.letters or "")),
        )
    return show(grid if done else text("No action is on record."))
