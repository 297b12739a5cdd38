"""`postroad waiting`, and the commands that free what is stuck."""

import typer

from postroad.cli.arguments import AsJson, Limit, StoreUrl, SubscriptionFilter
from postroad.cli.loading import COUNT_DEPTH, open_operations
from postroad.cli.output import print_json, show, table, text, timestamp
from postroad.operations.wording import duration


def register(app: typer.Typer) -> None:
    app.command()(waiting)


def waiting(
    subscription: SubscriptionFilter = None,
    limit: Limit = 50,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Show what waits for what, and the open groups, gaps, processes and workflows, oldest first."""
    api = open_operations(store).waiting
    waits, openings = api.messages(subscription, limit, COUNT_DEPTH), api.openings(subscription, limit=limit)
    if as_json:
        return print_json({"awaited": waits.awaited, "is_cut": waits.is_cut, "open": openings})
    parked = table("subscription", "messages", "channel", "await", "since", numbers=["messages"])
    for each in waits.awaited:
        cells = each.subscription, f"{each.count:,}", each.first.channel, each.awaits, timestamp(each.since)
        parked.add_row(*map(text, cells))
    open_table = table("subscription", "open", "key", "age", "state", numbers=["age"])
    for opening in openings:
        age = duration(opening.age_seconds)
        open_table.add_row(
            *map(text, (opening.subscription, opening.label, opening.key, age, opening.summary))
        )
    for grid in parked, open_table:
        if grid.row_count:
            show(grid, "")
    if not waits.awaited and not openings:
        show(text("Nothing waits.", "green"))
    is_cut = waits.is_cut or len(openings) == limit
    return show(text("There may be more: raise --limit.", "dim")) if is_cut else None
