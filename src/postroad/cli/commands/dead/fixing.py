"""`postroad dead`: the commands that retry, discard, restore, edit, dry-run, export and import."""

import codecs
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from postroad.cli import input_file
from postroad.cli.arguments import AsJson, LetterId, StoreUrl, SubscriptionFilter, Target
from postroad.cli.commands.dead.selection import with_selection
from postroad.cli.loading import load_bus, open_operations
from postroad.cli.output import (
    console,
    escaped_json,
    lines,
    print_json,
    print_result,
    print_stderr,
    scheduling,
    show,
    text,
)
from postroad.core.limits import MAX_BODY
from postroad.operations import Operations, Refused, Selection
from postroad.operations.dead.dry_run import WARNING, DryRun
from postroad.operations.dead.fixing import Progress, left_out_of_retry
from postroad.operations.reports.masking import Body
from postroad.operations.wording import counted, duration

_WHY_LEFT_OUT = {
    "conflict": "its id was accepted before, so a retry is a second effect",
    "expired": "it was not meant to run late",
}
_WHY_STOPPED = {
    "failures": "Stopped, since letters are failing again. The rest are still dead letters.",
    "stalled": "Stopped, since no worker is finishing them: is it running, and not paused?",
}

Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first. Only a terminal is asked.")]

app = typer.Typer()


def _confirmed(api: Operations, selection: Selection, verb: str, yes: bool) -> Selection:
    """At a terminal, show what a bulk action applies to, and narrow the selection to that."""
    if yes or selection.ids or not sys.stdin.isatty():
        return selection
    preview = api.dead.preview(selection)
    for each in preview.causes:
        print_stderr(f"{each.count:>8,}  {each.subscription}, {each.reason}: {each.cause[:160]}")
    if preview.count:
        skipped = left_out_of_retry(selection, preview.reasons) if verb == "Retry" else {}
        count = preview.count - sum(skipped.values())
        typer.confirm(f"{verb} {counted(count, 'letter')}?", abort=True, err=True)
        if api.dead.preview(preview.selection).fingerprint != preview.fingerprint:
            raise Refused("these letters have changed meanwhile, so nothing was done: run it again")
    return preview.selection


@app.command()
@with_selection(requires_target=True)
def retry(
    selection: Selection,
    rate: Annotated[float | None, typer.Option(help="Letters a second. Stops if they fail.")] = None,
    max_failures: Annotated[int, typer.Option(min=1, help="With --rate: stop after this many failures.")] = 3,
    yes: Yes = False,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Requeue letters, ahead of the messages held behind them, and reset their attempts."""
    api = open_operations(store)
    selection = _confirmed(api, selection, "Retry", yes)
    if rate is None:
        done = api.mending.retry(selection)
        print_result(
            {"retried": done.count, "left_out": done.left_out},
            f"Retried {counted(done.count, 'letter')}.",
            as_json,
        )
        _explain_left_out(done.left_out)
        return
    progress = Progress()
    with console(stderr=True).status("") as spinner:
        for progress in api.mending.paced(selection, rate, max_failures):
            spinner.update(_summary(progress))
    print_result(progress, _summary(progress), as_json)
    _explain_left_out(progress.left_out)
    if progress.stopped:
        print_stderr(_WHY_STOPPED[progress.stopped])
        raise typer.Exit(1)


def _summary(progress: Progress) -> str:
    return f"Retried {progress.retried:,}: {progress.handled:,} handled, {progress.failed:,} failed."


def _explain_left_out(left_out: dict[str, int]) -> None:
    for reason, count in left_out.items():
        print_stderr(
            f"Left out {counted(count, f'{reason} letter')}: {_WHY_LEFT_OUT[reason]}. "
            f"To retry anyway, add --reason {reason}"
        )


@app.command()
@with_selection(requires_target=True)
def discard(selection: Selection, yes: Yes = False, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Discard letters, and release the messages held behind them. `dead restore` brings them back."""
    api = open_operations(store)
    done = api.mending.discard(_confirmed(api, selection, "Discard", yes))
    print_result({"discarded": done.count}, f"Discarded {counted(done.count, 'letter')}.", as_json)


@app.command()
def restore(
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID", help="Message ids, or refs.")] = None,
    action: Annotated[
        int | None, typer.Option(min=1, max=2**62, help="Undo a whole discard, by its number in `actions`.")
    ] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Make discarded letters dead letters again."""
    if not ids and not action:
        raise Refused("say which letters: give their ids, or the number of a discard as --action")
    done = open_operations(store).mending.restore(*ids or (), action=action)
    print_result({"restored": done.count}, f"Restored {counted(done.count, 'letter')}.", as_json)


@app.command()
def edit(
    id: LetterId,
    body: Annotated[
        str | None, typer.Option(metavar="FILE", help="The new body, or -. Default: $EDITOR.")
    ] = None,
    type: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its type, if its binding found none. Alone, it keeps the body."),
    ] = None,
    then_retry: Annotated[bool, typer.Option("--retry", help="Retry it afterwards.")] = False,
    subscription: SubscriptionFilter = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Replace a letter's body. The new body is validated, and the original is kept."""
    api = open_operations(store)
    letter = api.dead.show(id, subscription)
    new_body = _read(body) if body else None if type else _from_editor(letter.content.body)
    edited = api.mending.edit(letter.ref, new_body, type=type)
    if not edited.is_validated:
        print_stderr("The store knows no schema for its type and version, so the body was not validated.")
    retried = api.mending.retry(Selection(ids=(edited.ref,))).count if then_retry else 0
    line = f"Edited {edited.id}, {'and retried it' if retried else f'which is now {edited.ref}'}."
    print_result(msgspec.structs.asdict(edited) | {"retried": retried}, line, as_json)


def _read(file: str) -> bytes:
    with input_file.open_input(file) as stream:
        return stream.read(MAX_BODY + 1).removeprefix(codecs.BOM_UTF8)


def _from_editor(body: Body) -> bytes:
    if body.form == "base64" or not sys.stdin.isatty():
        raise Refused("give the new body with --body FILE, or with --body - on standard input")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "body.json")
        path.write_bytes(body.text.encode())
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        has_failed = subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True)
        edited = _read(str(path))
    if has_failed or edited.rstrip() == body.text.encode().rstrip():
        raise Refused("no change was saved, so the letter is as it was")
    return edited


@app.command("dry-run")
def dry_run(
    target: Target,
    id: LetterId,
    body: Annotated[str | None, typer.Option(metavar="FILE", help="Try this body instead.")] = None,
    yes: Yes = False,
    subscription: SubscriptionFilter = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Run a letter's handler, show what it would send, and roll back. Outside calls are real."""
    bus = load_bus(target, store)
    api = open_operations(bus.store)
    ref = api.dead.show(id, subscription).ref
    print_stderr(WARNING)
    if sys.stdin.isatty() and not yes:
        typer.confirm("Continue?", abort=True, err=True)
    with redirect_stdout(sys.stderr):  # What the handler prints must not mix with the report.
        run = api.mending.dry_run(bus.application(), ref, None if body is None else _read(body))
    if as_json:
        print_json(run)
    else:
        _show_dry_run(run)
    if run.outcome == "failed":
        raise typer.Exit(1)


def _show_dry_run(run: DryRun) -> None:
    verdicts = {
        "handled": (f"It would be handled, and send {counted(len(run.sent), 'message')}.", "green"),
        "filtered": ("It would be filtered out.", ""),
        "waiting": (f"It would wait for {run.error}.", "yellow"),
        "failed": (f"It would fail: {run.error}", "red"),
    }
    show(text(*verdicts[run.outcome]), *([lines(run.traceback, "dim")] if run.traceback else []))
    for each in run.sent:
        after = f", after {duration(each.delay)}" if each.delay else ""
        show(
            "",
            text(f"{each.channel}{after}{scheduling(each.tenant, each.priority)}", "cyan"),
            lines(each.body.text),
        )


@app.command()
@with_selection()
def export(
    selection: Selection,
    reveal: Annotated[bool, typer.Option("--reveal", help="Leave sensitive fields unmasked.")] = False,
    store: StoreUrl = None,
) -> None:
    """Write letters to standard output as JSON Lines."""
    masked = 0
    for line in open_operations(store).transfer.export(selection, reveal):
        print(escaped_json(line))
        masked += line.masked
    if masked:
        print_stderr(
            f"Sensitive fields are masked in {counted(masked, 'letter')}. For a backup, add --reveal"
        )


@app.command("import")
def import_letters(
    file: Annotated[str, typer.Argument(metavar="FILE", help="What `dead export` wrote, or -.")],
    preview: Annotated[bool, typer.Option("--dry-run", help="Only say what it would do.")] = False,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Import exported letters as dead letters, all or none. A changed body counts as an edit."""
    with input_file.open_input(file) as stream:
        imported = open_operations(store).transfer.import_lines(stream, preview)
    for problem in imported.problems:
        print_stderr(f"{file}, {problem}")
    line = (
        f"{imported.added:,} added, {imported.edited:,} edited, {imported.unchanged:,} unchanged, "
        f"{imported.finished:,} since retried or edited, {len(imported.problems):,} refused"
    )
    print_result(
        imported, line if imported.is_applied else f"Nothing was imported. It would be: {line}", as_json
    )
    if imported.problems:
        raise typer.Exit(1)
