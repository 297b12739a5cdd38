"""The live view on a terminal, plain lines anywhere else, and the audit's report."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from postroad.demo.simulation.audit import Finding
from postroad.demo.simulation.monitor import Event, OrderRow, Snapshot

_COLOURS = {
    "kill": "bold red",
    "worker": "green",
    "your file": "bold cyan",
    "review": "yellow",
    "dead letter": "magenta",
    "sent": "dim",
    "confirmed": "cyan",
    "despatched": "green",
    "refused": "red",
    "unconfirmed": "yellow",
}
_FIXED_LINES = 12
_FAULTS_SHOWN = 5
_BETWEEN_LINES = 3.0


def _console() -> Console:
    width = None if Console().is_terminal else 10_000  # in a pipe, nothing is wrapped
    return Console(width=width, markup=False, highlight=False, emoji=False)


def _text(value: str, style: str = "") -> Text:
    """Blank out control characters, because some text comes from the user's files."""
    return Text("".join(each if each.isprintable() else " " for each in value), style)


class View:
    def __init__(self, locations: Mapping[str, str]) -> None:
        self._console = console = _console()
        self._locations = locations
        self._live = (
            Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None
        )
        self._events: deque[Event] = deque(maxlen=50)
        self._phase = ""
        self._next_frame = self._next_line = 0.0

    def __enter__(self) -> Self:
        # These lines stay above the live view, unwrapped, so that they can be clicked and copied.
        self._console.print(Text.assemble(("Postroad demo", "bold"), ": a retailer's payments and orders\n"))
        for name, location in self._locations.items():
            self._console.print(Text.assemble((f"{name:<13}", "dim"), _text(location)), soft_wrap=True)
        self._console.print()
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_frame

    def show(self, phase: str, snapshot: Snapshot) -> None:
        self._next_frame = time.monotonic() + 0.2
        if self._live:
            self._events.extend(snapshot.events)
            self._live.update(self._frame(phase, snapshot), refresh=True)
            return
        events = [Event(snapshot.seconds, "demo", phase)] * (phase != self._phase) + snapshot.events
        if snapshot.seconds >= self._next_line and any(each.done for each in snapshot.progress):
            self._next_line = snapshot.seconds + _BETWEEN_LINES
            counts = (f"{each.name.lower()} {each.done:,} of {each.total:,}" for each in snapshot.progress)
            events.append(Event(snapshot.seconds, "done", ", ".join(counts)))
        self._phase = phase
        for each in sorted(events, key=lambda each: each.seconds):
            self._console.print(_line(each), soft_wrap=True)

    def _frame(self, phase: str, snapshot: Snapshot) -> RenderableType:
        rows = max(2, min(12, (self._console.height - len(self._locations) - _FIXED_LINES) // 2))
        orders, lines = snapshot.orders[-rows:], [_line(each) for each in self._events][-rows:]
        for line in lines:
            line.no_wrap, line.overflow = True, "ellipsis"
        return Group(
            _rule(f"{phase} ({snapshot.seconds:.0f} s)"),
            _progress(snapshot),
            _rule("Orders"),
            _orders(orders),
            *[""] * (rows - len(orders)),
            _rule("Events"),
            *lines,
        )


def _rule(title: str) -> Rule:
    return Rule(Text.assemble(("── ", "blue"), _text(title, "bold")), style="blue", align="left")


def _line(event: Event) -> Text:
    kind = f"{event.kind:<13}", _COLOURS.get(event.kind, "")
    return Text.assemble((f"{event.seconds:5.1f} s  ", "dim"), kind, _text(event.text))


def _progress(snapshot: Snapshot) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    table.add_column(width=12)
    table.add_column(justify="right", min_width=13, no_wrap=True)
    table.add_column(style="dim", no_wrap=True)
    for each in snapshot.progress:
        bar = ProgressBar(each.total or 1, each.done, complete_style="cyan", finished_style="green")
        table.add_row(each.name, bar, f"{each.done:,} / {each.total:,}", each.remark)
    indicators = Text("● " * len(snapshot.workers), "green") + Text("○ " * (2 - len(snapshot.workers)), "red")
    held = sum(worker.running for worker in snapshot.workers)
    table.add_row("Workers", indicators, f"{held:,}", "messages in flight")
    return table


def _orders(orders: Sequence[OrderRow]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", expand=True)
    for heading, width in (
        ("Order", 7),
        ("Supplier", 15),
        ("Sent as", 7),
        ("Answer", 10),
        ("Units", 9),
        ("State", 11),
    ):
        table.add_column(heading, min_width=width, no_wrap=True, ratio=width)
    for *cells, state in orders:
        table.add_row(*cells, Text(state, _COLOURS[state]))
    return table


def report(findings: Sequence[Finding]) -> bool:
    """Prints the audit, and returns whether the books balance."""
    console = _console()
    table = Table.grid(padding=(0, 2))
    for finding in findings:
        mark = Text("WRONG", "bold red") if finding.faults else Text("ok", "green")
        table.add_row(mark, Text(finding.subject, "bold"), finding.counted)
        for fault in finding.faults[:_FAULTS_SHOWN]:
            table.add_row("", "", _text(fault, "red"))
        if (more := len(finding.faults) - _FAULTS_SHOWN) > 0:
            table.add_row("", "", Text(f"and {more:,} more", "red"))
    balances = not any(finding.faults for finding in findings)
    verdict = Text("The books balance.", "bold green") if balances else Text("The books are off.", "bold red")
    with console.capture() as captured:
        console.print("", table, "", verdict, sep="\n")
    print(*map(str.rstrip, captured.get().splitlines()), sep="\n")  # a table pads its lines
    return balances
