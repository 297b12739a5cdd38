"""`postroad dead`: the commands that act."""

from typing import Annotated

import typer

from postroad.cli.operating import operations
from postroad.cli.output import console, counted, print_json, show, tell, text
from postroad.cli.parameters import AsJson, StoreUrl
from postroad.cli.selecting import selecting
from postroad.operations import Selection
from postroad.operations.replay import Progress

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
    replay = operations(store).replay
    if rate is None:
        done = replay.retry(selection)
        _report(
            {"retried": done.count, "left_out": done.left_out},
            f"Retried {counted(done.count, 'letter')}.",
            as_json,
        )
        _explain(done.left_out)
        return
    progress = Progress()
    with console(stderr=True).status("") as spinner:
        for progress in replay.paced(selection, rate, max_failures):
            spinner.update(_summary(progress))
    _report(progress, _summary(progress), as_json)
    _explain(progress.left_out)
    if progress.stopped:
        tell(_WHY_STOPPED[progress.stopped])
        raise typer.Exit(1)


def _summary(progress: Progress) -> str:
    return f"Retried {counted(progress.retried, 'letter')}: {progress.handled:,} handled, {progress.failed:,} failed."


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
    done = operations(store).replay.discard(selection)
    _report({"discarded": done.count}, f"Discarded {counted(done.count, 'letter')}.", as_json)


def _report(value: object, line: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        show(text(line))
