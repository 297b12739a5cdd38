"""`postroad trace` and `search`: where is my message?"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli.arguments import AsJson, Limit, StoreUrls
from postroad.cli.loading import open_services
from postroad.cli.output import print_json, print_stderr, scheduling, show, table, text, timestamp
from postroad.operations import Services
from postroad.operations.reports.history import Trace
from postroad.operations.reports.messages import DeliveryStatus, Message

if TYPE_CHECKING:
    from rich.text import Text

_MAX_INDENT = 12
_STYLES = {"dead": "bold red", "retrying": "red", "held": "yellow", "waiting": "yellow"}


def trace(
    id: Annotated[str, typer.Argument(metavar="ID", help="A message's id.")],
    limit: Limit = 500,
    as_json: AsJson = False,
    store: StoreUrls = None,
) -> None:
    """Show a message's causes and effects."""
    services = open_services(store)
    found = services.trace(id, limit)
    if as_json:
        print_json(found)
    else:
        show(*_tree(found, _store_names(services)))
        show(*([text("There is more: raise --limit.", "dim")] if found.is_cut else []))
    _fail_if_any(found.unavailable)


def _store_names(services: Services) -> dict[str, str]:
    """Empty for a single store."""
    return services.names() if len(services.stores) > 1 else {}


def _fail_if_any(unavailable: list[str]) -> None:
    for error in unavailable:
        print_stderr(f"postroad: this is incomplete, as {error}")
    if unavailable:
        raise typer.Exit(1)


def _tree(found: Trace, stores: dict[str, str]) -> Iterator["Text"]:
    notes: dict[tuple[str, int], list[str]] = {}
    for each in found.timeline:
        if each.what in ("failed", "action"):
            verb = "failed" if each.what == "failed" else "did"
            note = f"{timestamp(each.at)}  {each.by} {verb}: {each.detail}"
            notes.setdefault((each.store, each.message), []).append(note)
    for message, branch, margin in _branches(found.tree()):
        yield (
            text(branch, "dim")
            + text(f"{message.channel}  ", "cyan")
            + text(message.id, "bold" if message.id == found.id else "")
            + text(f"  {timestamp(message.accepted_at)} from {message.sender or message.source}", "dim")
            + text(f", in {stores[message.store]}" if message.store in stores else "", "dim")
            + text(scheduling(message.tenant, message.priority), "dim")
        )
        own = notes.get((message.store, message.number), [])
        for line in [*(text(note, "dim") for note in own), *_states(message, with_error=not own)]:
            yield text(margin, "dim") + line


def _branches(rows: list[tuple[int, Message]]) -> list[tuple[Message, str, str]]:
    """Each message, with the lines to draw before its first row and before its other rows."""
    drawn, continuing = [], set[int]()  # the depths at which a sibling follows
    for depth, message in reversed(rows):
        levels = range(max(1, depth - _MAX_INDENT), depth + 1)
        stems = ["│  " if level in continuing else "   " for level in levels]
        branch = "".join(stems[:-1]) + ("├─ " if depth in continuing else "└─ ") if depth else ""
        drawn.append((message, branch, "".join(stems) + ("│ " if depth + 1 in continuing else "  ")))
        continuing = {level for level in continuing if level < depth} | {depth}
    return drawn[::-1]


def _states(message: Message, with_error: bool = False) -> list["Text"]:
    states = [_delivery_state(each, with_error) for each in message.unfinished]
    for each in message.withdrawn:
        by = f" by {each.operator} at {timestamp(each.at)}" if each.operator else ""
        outcome = "superseded through an edit" if by and each.outcome == "superseded" else each.outcome
        states.append(text(f"{each.subscription}: {outcome}{by}", "yellow"))
    if message.outcome:
        elsewhere = " elsewhere" if states and message.outcome == "handled" else ""
        states.append(
            text(f"{message.outcome}{elsewhere}", "green" if message.outcome == "handled" else "dim")
        )
    if message.erased_at:
        states.append(text(f"content erased at {timestamp(message.erased_at)}", "dim"))
    return states


def _delivery_state(each: DeliveryStatus, with_error: bool) -> "Text":
    detail = ""
    if each.state == "dead":
        detail = f" ({each.reason}): {each.error}" if with_error else f" ({each.reason})"
    elif each.state == "waiting":
        until = f" until {timestamp(each.wait_until)}" if each.wait_until else ""
        detail = f" for {each.awaits or 'a handler'}{until}"
    elif each.due_at:
        detail = f" until {timestamp(each.due_at)}"
    return text(f"{each.subscription}: {each.state}{detail}", _STYLES.get(each.state, ""))


def search(
    query: Annotated[str, typer.Argument(metavar="TEXT", help="An id, a key or a correlation id.")],
    limit: Limit = 50,
    as_json: AsJson = False,
    store: StoreUrls = None,
) -> None:
    """Find messages by id, key or correlation id, newest first."""
    services = open_services(store)
    found = services.search(query, limit)
    if as_json:
        print_json(found.messages)
    elif found.messages:
        _show_matches(found.messages, _store_names(services))
    else:
        show(text("No message has that id, key or correlation id."))
    _fail_if_any(found.unavailable)


def _show_matches(messages: list[Message], stores: dict[str, str]) -> None:
    used = [name for name in ("tenant", "priority") if any(getattr(each, name) for each in messages)]
    grid = table(
        "id", *(["in"] if stores else []), "channel", "key", *used, "accepted", "state", no_wrap=["id"]
    )
    for each in messages:
        grid.add_row(
            text(each.id, "bold"),
            *([text(stores.get(each.store, ""))] if stores else []),
            text(each.channel),
            text(each.key or ""),
            *(text(getattr(each, name) or "") for name in used),
            timestamp(each.accepted_at),
            text(", ").join(_states(each)),
        )
    show(grid)
