"""`postroad status`."""

import os
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from postroad.cli.arguments import AsJson, BrokerUrl, StoreUrls
from postroad.cli.loading import COUNT_DEPTH, open_services
from postroad.cli.output import print_json, show, table, text, timestamp
from postroad.operations.reports.status import Status, SubscriptionStatus
from postroad.operations.wording import counted, duration

if TYPE_CHECKING:
    from rich.text import Text

_STYLES = {
    "ready": "",
    "running": "green",
    "scheduled": "cyan",
    "waiting": "yellow",
    "held": "yellow",
    "dead": "bold red",
}


def status(
    check: Annotated[
        bool,
        typer.Option("--check", help="Exit 1 past a threshold, without a worker, or if a source is failing."),
    ] = False,
    max_lag: Annotated[float, typer.Option(min=0, help="For --check: seconds of lag allowed.")] = 300,
    max_dead: Annotated[
        int, typer.Option(min=0, help="For --check: dead letters allowed per subscription.")
    ] = 0,
    as_json: AsJson = False,
    store: StoreUrls = None,
    broker: BrokerUrl = None,
) -> None:
    """Show each subscription's backlog, lag and dead letters."""
    report = open_services(store).status(COUNT_DEPTH, broker or os.environ.get("POSTROAD_BROKER", "").strip())
    alarms = report.alarms(max_lag, max_dead) if check else []
    if as_json:
        print_json(msgspec.structs.asdict(report) | ({"alarms": alarms} if check else {}))
    else:
        _show(report)
        show(*(text(line, "bold red") for line in (alarms if check else report.problems)))
    if alarms:
        raise typer.Exit(1)


def _show(report: Status) -> None:
    if not report.subscriptions:
        show(text("No subscription is registered, and no message waits."))
        return
    buses = list(dict.fromkeys(each.bus for each in report.subscriptions if each.bus))
    grid = table("subscription", "channel", *_STYLES, "oldest", numbers=[*_STYLES, "oldest"])
    notes: list[Text] = []
    for each in report.subscriptions:
        name = f"{each.bus}/{each.name}" if each.bus and len(buses) > 1 else each.name
        grid.add_row(
            text(name, "bold" if each.bus else "yellow"),
            text(each.channel),
            *(_count(each, state) for state in _STYLES),
            text(duration(each.oldest_seconds)) if each.oldest_seconds else text("-", "dim"),
        )
        notes += (text(f"{name} {note}", "yellow") for note in _notes(each))
    workers = (
        text(
            f"{bus}: {counted(report.workers.get(bus, 0), 'worker')}", "dim" if bus in report.workers else ""
        )
        for bus in buses
    )
    show(grid, "")
    _show_schedules(report)
    _show_brokers(report)
    show(*notes, *workers)
    if any(each.dead for each in report.subscriptions):
        show(text("For the causes of the dead letters: postroad dead groups", "dim"))


def _show_schedules(report: Status) -> None:
    grid = table("schedule", "when", "last run", "next run")
    for each in report.subscriptions:
        if schedule := each.schedule:
            state = f" ({schedule.last_state})" if schedule.last_state else ""
            last = f"{timestamp(schedule.last_at)}{state}" if schedule.last_at else "never"
            following = "paused" if each.paused else timestamp(schedule.next_at)
            grid.add_row(text(each.name, "bold"), *map(text, (schedule.timetable, last, following)))
    if grid.row_count:
        show(grid, "")


def _show_brokers(report: Status) -> None:
    grid = table("bus", "broker", "queue or topic", "waiting", numbers=["waiting"])
    for each in report.brokers:
        age = f" ({duration(each.age_seconds)} ago)" if each.is_stale else ""
        backlogs = {name: count for name, count in each.messages.items() if count} or {"all": 0}
        for name, count in backlogs.items():
            grid.add_row(text(each.bus, "bold"), text(each.broker), text(name), text(f"{count:,}{age}"))
    if grid.row_count:
        show(grid, "")


def _count(each: SubscriptionStatus, state: str) -> "Text":
    number = getattr(each, state)
    return text(f"{number:,}{'+' if state in each.at_least else ''}", _STYLES[state] if number else "dim")


def _notes(each: SubscriptionStatus) -> list[str]:
    return [
        *(["is paused"] if each.paused else []),
        *([f"is detoured through {each.detour}"] if each.detour else []),
        *(["waits for a replay or a hand-over to finish"] if each.catching_up else []),
        *(f"has its {name} set to {getattr(each, name):g} by an operator" for name in each.overridden),
        *(
            f"has {counted(kind.count, f'open {kind.label}', 'open' in each.at_least)}, "
            f"the oldest for {duration(kind.oldest_seconds)}"
            for kind in each.open
        ),
    ]
