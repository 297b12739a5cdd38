"""`postroad waiting`, and the commands that free what is stuck."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli.arguments import AsJson, Limit, StoreUrl, SubscriptionFilter
from postroad.cli.commands.send import parse_headers
from postroad.cli.loading import COUNT_DEPTH, open_operations
from postroad.cli.output import print_json, show, table, text, timestamp
from postroad.operations.wording import duration

if TYPE_CHECKING:
    from postroad.operations.reports.openings import Opening
    from postroad.operations.reports.waiting import Awaited, Waiting

_PAGE_SIZE = 500

MessageRef = Annotated[str, typer.Argument(metavar="ID", help="The message's id, or its ref.")]
OpeningRef = Annotated[
    str, typer.Argument(metavar="REF", help="Its ref from `postroad waiting`, or its key.")
]

app = typer.Typer(
    help="Free a waiting message, a group, a gap, a process or a workflow.", no_args_is_help=True
)


def waiting(
    find: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="Only what has this id or key, or awaits this key.")
    ] = None,
    subscription: SubscriptionFilter = None,
    limit: Limit = 50,
    lists_all: Annotated[bool, typer.Option("--all", help="List every one, however many.")] = False,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Show what waits for what and until when, and the open groups, gaps, processes and workflows."""
    api = open_operations(store).waiting
    if find is not None:
        awaited, openings = api.find(find, subscription, limit), api.openings(subscription, find, limit)
        is_cut = limit in (len(awaited), len(openings))
    elif lists_all:
        awaited, openings = list(_all_messages(api, subscription)), list(_all_openings(api, subscription))
        is_cut = False
    else:
        waits, page = (
            api.messages(subscription, limit, COUNT_DEPTH),
            api.openings_page(subscription, None, limit),
        )
        awaited, openings, is_cut = waits.awaited, page.openings, waits.is_cut or bool(page.next)
    if as_json:
        return print_json({"awaited": awaited, "is_cut": is_cut, "open": openings})
    _show_tables(awaited, openings)
    if not awaited and not openings:
        return show(
            text("Nothing waits." if find is None else "Nothing waits under that id or key.", "green")
        )
    if is_cut:
        show(text(f"There are more: {'raise --limit' if find else 'add --all'}.", "dim"))
    return show(text("To act on one, give its ref to `postroad stuck`.", "dim"))


def _all_messages(api: "Waiting", subscription: str | None) -> Iterator["Awaited"]:
    after: str | None = ""
    while after is not None:
        page = api.page(subscription, None, after, _PAGE_SIZE)
        yield from page.awaited
        after = page.next


def _all_openings(api: "Waiting", subscription: str | None) -> Iterator["Opening"]:
    after: str | None = ""
    while after is not None:
        page = api.openings_page(subscription, after, _PAGE_SIZE)
        yield from page.openings
        after = page.next


def _show_tables(awaited: list["Awaited"], openings: list["Opening"]) -> None:
    headings = "subscription", "messages", "channel", "await", "since", "deadline", "first", "ref"
    parked = table(*headings, numbers=["messages"], no_wrap=["ref"])
    for each in awaited:
        what = each.subscription, f"{each.count:,}", each.first.channel, each.awaits
        parked.add_row(
            *map(text, (*what, timestamp(each.since), _deadline(each.until), each.first.id, each.ref))
        )
    opened = table(
        "subscription", "open", "key", "age", "awaits", "deadline", "state", "ref", numbers=["age"]
    )
    for one in openings:
        what = one.subscription, one.label, one.key, duration(one.age_seconds)
        timers = f" ({', '.join(one.timers)})" if one.label == "instance" and one.timers else ""
        opened.add_row(*map(text, (*what, one.awaits, _deadline(one.until) + timers, one.summary, one.ref)))
    for grid in parked, opened:
        if grid.row_count:
            show(grid, "")


def _deadline(until: datetime | None) -> str:
    return timestamp(until) if until else "none"


@app.command()
def run_now(id: MessageRef, store: StoreUrl = None) -> None:
    """Have a waiting message look again now, or run a retrying or delayed one now."""
    show(text(open_operations(store).stuck.run_now(id)))


@app.command()
def give_up(id: MessageRef, store: StoreUrl = None) -> None:
    """Make a waiting message a dead letter, as its timeout would."""
    show(text(open_operations(store).stuck.give_up(id)))


@app.command()
def cancel(id: MessageRef, store: StoreUrl = None) -> None:
    """Withdraw a message that no subscription has begun."""
    show(text(open_operations(store).stuck.cancel(id)))


@app.command()
def close(ref: OpeningRef, store: StoreUrl = None) -> None:
    """Close a group with the parts that it has, as its timeout would."""
    show(text(open_operations(store).stuck.close_group(ref)))


@app.command()
def skip(ref: OpeningRef, store: StoreUrl = None) -> None:
    """Let a resequencer go on without the numbers of its first gap."""
    show(text(open_operations(store).stuck.skip_gap(ref)))


@app.command()
def fire(
    ref: OpeningRef,
    timer: Annotated[str | None, typer.Option(help="The timer's name, if there are several.")] = None,
    store: StoreUrl = None,
) -> None:
    """Fire a process's timer now, or end a workflow's sleep or timeout."""
    show(text(open_operations(store).stuck.fire_timer(ref, timer)))


@app.command()
def abort(
    ref: OpeningRef,
    force: Annotated[
        bool, typer.Option("--force", help="End it without its code. A workflow's compensation does not run.")
    ] = False,
    store: StoreUrl = None,
) -> None:
    """Abort a process or a workflow, with its compensation."""
    show(text(open_operations(store).stuck.abort(ref, force)))


@app.command()
def send(
    channel: Annotated[str, typer.Argument(metavar="CHANNEL", help="The channel to send to.")],
    body: Annotated[str, typer.Argument(metavar="JSON", help="The message's body.")],
    id: Annotated[str | None, typer.Option(help="Its id, unless its fields make one.")] = None,
    correlation_id: Annotated[str | None, typer.Option(help="The conversation that it belongs to.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Its tenant.")] = None,
    header: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Repeatable.")] = None,
    store: StoreUrl = None,
) -> None:
    """Send one message without the application's code, validated against the store's contract."""
    sent = open_operations(store).stuck.send(
        channel,
        body.encode(errors="surrogateescape"),
        id=id,
        correlation_id=correlation_id,
        tenant=tenant,
        headers=parse_headers(header),
    )
    show(text(f"Sent {sent} to {channel}."))
