"""`postroad dead`: the commands that look."""

from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli import mending
from postroad.cli.operating import DEPTH, operations
from postroad.cli.output import clock, facts, lines, print_json, show, table, text
from postroad.cli.parameters import AsJson, Letter, StoreUrl, Subscription
from postroad.cli.selecting import selecting
from postroad.cli.terminal import harmless_json
from postroad.operations import Selection
from postroad.operations.dead.letters import DeadLetter, Detail
from postroad.operations.reports.masking import Body
from postroad.operations.wording import counted

if TYPE_CHECKING:
    from rich.text import Text

_ROWS_SHOWN = 50
_ERROR_WIDTH = 160

app = typer.Typer(help="See dead letters, and mend them.", no_args_is_help=True)


@app.command("list")
@selecting()
def list_letters(
    selection: Selection,
    limit: Annotated[int | None, typer.Option(min=1, help="Unset, 50, or all with --json.")] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """List dead letters, oldest first."""
    letters = operations(store).dead.each(selection)
    if as_json:
        opening = "["
        for letter in islice(letters, limit):  # one by one, as there may be very many
            print(opening, harmless_json(letter), sep="", end="")
            opening = ",\n"
        print("[]" if opening == "[" else "]")
        return
    first = list(islice(letters, limit or _ROWS_SHOWN))
    show(*(map(_entry, first) if first else [text("No dead letters.", "green")]))
    if next(letters, None):
        show(text("There are more: raise --limit, filter, or see `postroad dead groups`.", "dim"))


def _entry(letter: DeadLetter) -> "Text":
    """On two lines, since an id and an error are each too long for a column."""
    attempts = f", {counted(letter.attempts, 'attempt')}" if letter.attempts else ""
    heading = text(letter.id, "bold") + text(f"  {letter.subscription}  ") + text(letter.reason, "red")
    return heading + text(f"{attempts}  {clock(letter.died_at)}", "dim") + "\n    " + _brief(letter.error)


def _brief(error: str) -> "Text":
    return text(error if len(error) <= _ERROR_WIDTH else f"{error[:_ERROR_WIDTH]}…")


@app.command()
def groups(subscription: Subscription = None, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Group dead letters by their cause, the largest group first."""
    found = operations(store).dead.groups(subscription, DEPTH // 3)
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
        whole=["group"],
    )
    for group in found:
        grid.add_row(
            text(group.id, "bold"),
            text(group.subscription),
            text(f"{group.count:,}{'+' if 'count' in group.at_least else ''}", "red"),
            text(
                f"{group.held:,}{'+' if 'held' in group.at_least else ''}", "yellow" if group.held else "dim"
            ),
            text(clock(group.last_at), "dim"),
            _brief(group.cause if group.count > 1 else group.example.error),
        )
    return show(grid if found else text("No dead letters.", "green"))


@app.command("show")
def show_letter(
    id: Letter, subscription: Subscription = None, as_json: AsJson = False, store: StoreUrl = None
) -> None:
    """Show a letter's body, attempts and traceback, and what is held behind it."""
    letter = operations(store).dead.show(id, subscription)
    if as_json:
        print_json(letter)
    else:
        _show(letter)


def _show(letter: Detail) -> None:
    show(
        facts(
            id=f"{letter.id}  ({letter.ref})",
            subscription=letter.subscription,
            channel=letter.channel,
            key=letter.key,
            reason=letter.reason,
            error=letter.error,
            accepted=clock(letter.message.accepted_at),
            died=clock(letter.died_at),
            headers=harmless_json(letter.content.headers) if letter.content.headers else None,
        )
    )
    _section("Body", _body_text(letter.content.body))
    if letter.original:
        _section("Body before it was edited", _body_text(letter.original))
    if letter.failures:
        _section("Failures", *(text(f"{clock(each.at)}  {each.error}") for each in letter.failures))
        if traceback := letter.failures[-1].traceback:
            _section("Last traceback", lines(traceback, "dim"))
    if letter.held:
        heading = f"{counted(letter.held, 'message', letter.held_is_at_least)} held behind it"
        _section(heading, *(text(f"{clock(each.accepted_at)}  {each.id}") for each in letter.followers))
    if letter.actions:
        _section(
            "Actions", *(text(f"{clock(each.at)}  {each.verb} by {each.operator}") for each in letter.actions)
        )


def _section(heading: str, *parts: "Text") -> None:
    show("", text(heading, "bold"), *parts)


def _body_text(body: Body) -> "Text":
    if body.form == "hidden":
        return text(f"{body.size:,} bytes, hidden: its type has sensitive fields, and it is not JSON", "dim")
    return text("none", "dim") if body.form == "none" else lines(body.text)


app.add_typer(mending.app)
