"""`postroad dead`: the read-only commands."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli.arguments import AsJson, LetterId, StoreUrl, SubscriptionFilter
from postroad.cli.commands.dead.selection import with_selection
from postroad.cli.loading import COUNT_DEPTH, open_operations
from postroad.cli.output import escaped_json, key_values, lines, print_json, show, table, text, timestamp
from postroad.operations import Selection
from postroad.operations.dead.letters import DeadLetter, Detail
from postroad.operations.reports.masking import Body
from postroad.operations.wording import counted

if TYPE_CHECKING:
    from rich.text import Text

_ROWS_SHOWN = 50
_ERROR_WIDTH = 160

app = typer.Typer()


@app.command("list")
@with_selection()
def list_letters(
    selection: Selection,
    limit: Annotated[int | None, typer.Option(min=1, help="Default: 50, or all with --json.")] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """List dead letters, oldest first."""
    letters = open_operations(store).dead.each(selection)
    if as_json:
        opening = "["
        for letter in islice(letters, limit):  # Streamed, because there may be too many for memory.
            print(opening, escaped_json(letter), sep="", end="")
            opening = ",\n"
        print("[]" if opening == "[" else "]")
        return
    first = list(islice(letters, limit or _ROWS_SHOWN))
    show(*(map(_entry, first) if first else [text("No dead letters.", "green")]))
    if next(letters, None):
        show(text("There are more: raise --limit, filter, or see `postroad dead groups`.", "dim"))


def _entry(letter: DeadLetter) -> "Text":
    """Format a letter on two lines, because ids and errors are too long for table columns."""
    attempts = f", {counted(letter.attempts, 'attempt')}" if letter.attempts else ""
    heading = text(letter.id, "bold") + text(f"  {letter.subscription}  ") + text(letter.reason, "red")
    return (
        heading
        + text(f"{attempts}  {timestamp(letter.died_at)}", "dim")
        + "\n    "
        + _truncated(letter.error)
    )


def _truncated(error: str) -> "Text":
    return text(error if len(error) <= _ERROR_WIDTH else f"{error[:_ERROR_WIDTH]}…")


@app.command()
def groups(subscription: SubscriptionFilter = None, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Group dead letters by their cause, the largest group first."""
    found = open_operations(store).dead.groups(subscription, COUNT_DEPTH // 3)
    if as_json:
        return print_json(found)
    grid = table(
        "group",
        "subscription",
        "letters",
        "held",
        "last",
        "cause",
        numbers=["letters", "held"],
        no_wrap=["group"],
    )
    for group in found:
        grid.add_row(
            text(group.id, "bold"),
            text(group.subscription),
            text(f"{group.count:,}{'+' if 'count' in group.at_least else ''}", "red"),
            text(
                f"{group.held:,}{'+' if 'held' in group.at_least else ''}", "yellow" if group.held else "dim"
            ),
            text(timestamp(group.last_at), "dim"),
            _truncated(group.cause if group.count > 1 else group.example.error),
        )
    return show(grid if found else text("No dead letters.", "green"))


@app.command("show")
def show_letter(
    id: LetterId, subscription: SubscriptionFilter = None, as_json: AsJson = False, store: StoreUrl = None
) -> None:
    """Show a letter's body, attempts and traceback, and what is held behind it."""
    letter = open_operations(store).dead.show(id, subscription)
    if as_json:
        print_json(letter)
    else:
        _show(letter)


def _show(letter: Detail) -> None:
    show(
        key_values(
            id=f"{letter.id}  ({letter.ref})",
            subscription=letter.subscription,
            channel=letter.channel,
            key=letter.key,
            tenant=letter.message.tenant,
            priority=letter.message.priority or None,
            reason=letter.reason,
            error=letter.error,
            accepted=timestamp(letter.message.accepted_at),
            died=timestamp(letter.died_at),
            headers=escaped_json(letter.content.headers) if letter.content.headers else None,
        )
    )
    _section("Body", _body_text(letter.content.body))
    if letter.original:
        _section("Body before it was edited", _body_text(letter.original))
    if letter.failures:
        _section("Failures", *(text(f"{timestamp(each.at)}  {each.error}") for each in letter.failures))
        if traceback := letter.failures[-1].traceback:
            _section("Last traceback", lines(traceback, "dim"))
    if letter.held:
        heading = f"{counted(letter.held, 'message', letter.held_is_at_least)} held behind it"
        _section(heading, *(text(f"{timestamp(each.accepted_at)}  {each.id}") for each in letter.followers))
    if letter.actions:
        _section(
            "Actions",
            *(text(f"{timestamp(each.at)}  {each.verb} by {each.operator}") for each in letter.actions),
        )


def _section(heading: str, *parts: "Text") -> None:
    show("", text(heading, "bold"), *parts)


def _body_text(body: Body) -> "Text":
    if body.form == "hidden":
        return text(f"{body.size:,} bytes, hidden: its type has sensitive fields, and it is not JSON", "dim")
    return text("none", "dim") if body.form == "none" else lines(body.text)
