"""`postroad trace`, `search` and `waiting`: where is my message?"""

from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli.arguments import AsJson, Limit, StoreUrl
from postroad.cli.loading import open_operations
from postroad.cli.output import print_json, scheduling, show, table, text, timestamp
from postroad.operations.reports.history import Trace
from postroad.operations.reports.messages import DeliveryStatus, Withdrawn

if TYPE_CHECKING:
    from rich.text import Text

_MAX_INDENT = 12
_STYLES = {"dead": "bold red", "retrying": "red", "held": "yellow", "waiting": "yellow"}


def trace(
    id: Annotated[str, typer.Argument(metavar="ID", help="A message's id.")],
    limit: Limit = 500,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Show a message's causes and effects."""
    found = open_operations(store).trace(id, limit)
    if as_json:
        return print_json(found)
    show(*_tree(found))
    return show(text("There is more: raise --limit.", "dim")) if found.is_cut else None


def _tree(found: Trace) -> list["Text"]:
    effects = found.effects()
    notes: dict[int, list[str]] = {}
    for each in found.timeline:
        if each.what in ("failed", "action"):
            verb = "failed: " if each.what == "failed" else "did: "
            notes.setdefault(each.message, []).append(f"{timestamp(each.at)}  {each.by} {verb}{each.detail}")
    rows = []
    pending = [(message, "", "") for message in reversed(effects.get(None, []))]
    while pending:
        message, branch, stem = pending.pop()
        children = effects.get(message.number, [])
        rows.append(
            text(branch, "dim")
            + text(f"{message.channel}  ", "cyan")
            + text(message.id, "bold" if message.id == found.id else "")
            + text(f"  {timestamp(message.accepted_at)} from {message.sender or message.source}", "dim")
            + text(scheduling(message.tenant, message.priority), "dim")
        )
        margin = text(stem + ("│ " if children else "  "), "dim")
        rows += [margin + text(note, "dim") for note in notes.get(message.number, [])]
        rows += [
            margin + _delivery_state(each, with_error=message.number not in notes)
            for each in message.unfinished
        ]
        rows += [margin + _outcome(each) for each in message.withdrawn]
        if message.erased_at:
            rows.append(margin + text(f"{timestamp(message.erased_at)}  content erased", "dim"))
        for child in reversed(children):
            is_last, kept = child is children[-1], stem[-3 * _MAX_INDENT :]
            pending.append(
                (child, kept + ("└─ " if is_last else "├─ "), kept + ("   " if is_last else "│  "))
            )
    return rows


def _outcome(each: Withdrawn) -> "Text":
    return text(f"{each.subscription}: {each.outcome}", "yellow")


def _delivery_state(each: DeliveryStatus, with_error: bool = False) -> "Text":
    detail = ""
    if each.state == "dead":
        detail = f" ({each.reason}): {each.error}" if with_error else f" ({each.reason})"
    elif each.state == "waiting":
        detail = f" for {each.awaits or 'a handler'}"
    elif each.due_at:
        detail = f" until {timestamp(each.due_at)}"
    return text(f"{each.subscription}: {each.state}{detail}", _STYLES.get(each.state, ""))


def search(
    query: Annotated[str, typer.Argument(metavar="TEXT", help="An id, a key or a correlation id.")],
    limit: Limit = 50,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Find messages by id, key or correlation id, newest first."""
    api = open_operations(store)
    found = api.search(query, None, limit)
    by_number = {message.number: message for message in found.messages}
    while found.older and len(by_number) < limit:
        found = api.search(query, found.older, limit)
        by_number |= {message.number: message for message in found.messages}
    messages = [by_number[number] for number in sorted(by_number, reverse=True)[:limit]]
    if as_json:
        return print_json(messages)
    used = [name for name in ("tenant", "priority") if any(getattr(each, name) for each in messages)]
    grid = table("id", "channel", "key", *used, "accepted", "state", no_wrap=["id"])
    for each in messages:
        states = [*map(_delivery_state, each.unfinished), *map(_outcome, each.withdrawn)]
        state = text(", ").join(states) or text("finished", "green")
        if each.erased_at:
            state += text(", content erased", "dim")
        grid.add_row(
            text(each.id, "bold"),
            text(each.channel),
            text(each.key or ""),
            *(text(getattr(each, name) or "") for name in used),
            timestamp(each.accepted_at),
            state,
        )
    return show(grid if messages else text("No message has that id, key or correlation id."))
