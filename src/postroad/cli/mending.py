"""`postroad dead`: the commands that act."""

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

from postroad.cli.files import opened
from postroad.cli.loading import load_bus
from postroad.cli.operating import operations
from postroad.cli.output import console, lines, print_json, report, show, tell, text
from postroad.cli.parameters import AsJson, Letter, StoreUrl, Subscription, Target
from postroad.cli.selecting import selecting
from postroad.cli.terminal import harmless_json
from postroad.core.limits import MAX_BODY
from postroad.operations import Refused, Selection
from postroad.operations.dead.dry_run import WARNING, DryRun
from postroad.operations.dead.fixing import Progress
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

app = typer.Typer()


@app.command()
@selecting(must_say_all=True)
def retry(
    selection: Selection,
    rate: Annotated[
        float | None, typer.Option(help="Letters a second. Watches them, and stops if they fail.")
    ] = None,
    max_failures: Annotated[int, typer.Option(min=1, help="With --rate: stop at this many.")] = 3,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Put letters back in line, ahead of what they held, with all their attempts anew."""
    mending = operations(store).mending
    if rate is None:
        done = mending.retry(selection)
        report(
            {"retried": done.count, "left_out": done.left_out},
            f"Retried {counted(done.count, 'letter')}.",
            as_json,
        )
        _explain(done.left_out)
        return
    progress = Progress()
    with console(stderr=True).status("") as spinner:
        for progress in mending.paced(selection, rate, max_failures):
            spinner.update(_summary(progress))
    report(progress, _summary(progress), as_json)
    _explain(progress.left_out)
    if progress.stopped:
        tell(_WHY_STOPPED[progress.stopped])
        raise typer.Exit(1)


def _summary(progress: Progress) -> str:
    return f"Retried {progress.retried:,}: {progress.handled:,} handled, {progress.failed:,} failed."


def _explain(left_out: dict[str, int]) -> None:
    for reason, count in left_out.items():
        tell(
            f"Left out {counted(count, f'{reason} letter')}: {_WHY_LEFT_OUT[reason]}. "
            f"To retry all the same, add --reason {reason}"
        )


@app.command()
@selecting(must_say_all=True)
def discard(selection: Selection, as_json: AsJson = False, store: StoreUrl = None) -> None:
    """Give letters up, and let what they held go on."""
    done = operations(store).mending.discard(selection)
    report({"discarded": done.count}, f"Discarded {counted(done.count, 'letter')}.", as_json)


@app.command()
def edit(
    id: Letter,
    body: Annotated[
        str | None, typer.Option(metavar="FILE", help="The new body, or -. Unset, $EDITOR opens.")
    ] = None,
    then_retry: Annotated[bool, typer.Option("--retry", help="Retry it afterwards.")] = False,
    subscription: Subscription = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Give a letter another body. It is validated, and the original is kept."""
    api = operations(store)
    letter = api.dead.show(id, subscription)
    edited = api.mending.edit(letter.ref, _from_editor(letter.content.body) if body is None else _read(body))
    if not edited.is_validated:
        tell("The store knows no schema for its type and version, so the body was not held against one.")
    retried = api.mending.retry(Selection(ids=(edited.ref,))).count if then_retry else 0
    line = f"Edited {edited.id}, {'and retried it' if retried else f'which is now {edited.ref}'}."
    report(msgspec.structs.asdict(edited) | {"retried": retried}, line, as_json)


def _read(file: str) -> bytes:
    with opened(file) as stream:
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
    id: Letter,
    body: Annotated[str | None, typer.Option(metavar="FILE", help="Try this body instead.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    subscription: Subscription = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Run a letter's handler, show what it would send, and roll back. Outside calls are real."""
    bus = load_bus(target, store)
    api = operations(bus.store)
    ref = api.dead.show(id, subscription).ref
    tell(WARNING)
    if sys.stdin.isatty() and not yes:
        typer.confirm("Go on?", abort=True, err=True)
    with redirect_stdout(sys.stderr):  # a handler may print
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
        show("", text(f"{each.channel}{after}", "cyan"), lines(each.body.text))


@app.command()
@selecting()
def export(
    selection: Selection,
    reveal: Annotated[bool, typer.Option("--reveal", help="Leave sensitive fields unmasked.")] = False,
    store: StoreUrl = None,
) -> None:
    """Write letters to standard output as JSON Lines."""
    masked = 0
    for line in operations(store).transfer.export(selection, reveal):
        print(harmless_json(line))
        masked += line.masked
    if masked:
        tell(f"Sensitive fields are masked in {counted(masked, 'letter')}. For a backup, add --reveal")


@app.command("import")
def import_letters(
    file: Annotated[str, typer.Argument(metavar="FILE", help="What `dead export` wrote, or -.")],
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Take exported letters in as dead letters. A changed body is an edit."""
    with opened(file) as stream:
        imported = operations(store).transfer.import_lines(stream)
    for problem in imported.problems:
        tell(f"{file}, {problem}")
    line = (
        f"{imported.added:,} added, {imported.edited:,} edited, {imported.unchanged:,} unchanged, "
        f"{imported.finished:,} since retried or edited, {len(imported.problems):,} refused"
    )
    report(imported, line, as_json)
    if imported.problems:
        raise typer.Exit(1)
