"""`postroad check`, `asyncapi` and `diagram`. None of them runs a handler or writes to a store."""

import json
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from postroad.cli import output
from postroad.cli.arguments import AsJson, Target
from postroad.cli.loading import load_bus
from postroad.cli.output import escape
from postroad.operations.wording import counted

if TYPE_CHECKING:
    from postroad.contracts.check import Finding


def check(
    target: Target,
    update: Annotated[bool, typer.Option("--update", help="Accept the code as the new contract.")] = False,
    against: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Another service's contracts file. Repeatable.")
    ] = None,
    stores: Annotated[
        list[str] | None,
        typer.Option("--store", metavar="URL", help="A store in which services have registered. Repeatable."),
    ] = None,
    file: Annotated[Path, typer.Option(help="The committed contracts.")] = Path("postroad.contracts.json"),
    as_json: AsJson = False,
) -> None:
    """Check the code against its committed contract and other services'. Exit 1 on a breaking change."""
    from postroad.contracts import sources
    from postroad.contracts.check import Check

    bus = load_bus(target, None)
    contract = bus.contract()
    try:
        committed = sources.read_file(file) if file.exists() else {}
    except sources.ContractsDamaged:
        if not update:
            raise
        output.print_stderr(f"{file} is damaged, so it is written anew, with {bus.name} alone")
        committed = {}
    if bus.name not in committed and not update:
        raise sources.ContractsUnreadable(
            f"there is no contract for {bus.name} in {file}: "
            f"write it with `postroad check {target} --update`, and commit it"
        )
    others = dict(committed)
    for services in [*map(sources.read_file, against or ()), *map(sources.read_store, stores or ())]:
        others |= services

    checker = Check(bus.name, contract, others)
    changes = list(checker.since(committed[bus.name])) if bus.name in committed else []
    accepted, findings = (changes, []) if update else ([], changes)
    findings = sorted([*findings, *checker.today()], key=lambda each: (each.level, each.subject))
    if update:
        sources.write_file(file, committed | {bus.name: contract})
    is_current = update or committed[bus.name] == contract
    breaks = sum(each.level == "break" for each in findings)
    if as_json:
        report = {"ok": not breaks, "findings": findings, "accepted": accepted, "file_is_current": is_current}
        output.print_json(report)
    else:
        _show(accepted, "accepted")
        _show(findings)
        warnings = counted(len(findings) - breaks, "warning")
        summary = f"{bus.name}: {counted(breaks, 'break')}, {warnings}."
        if update:
            summary += f" Wrote {file}."
        elif not is_current and not breaks:
            summary += f" {file} is behind the code: run --update."
        print(escape(summary))
    raise typer.Exit(1 if breaks else 0)


def _show(findings: "list[Finding]", label: str | None = None) -> None:
    groups = groupby(findings, lambda each: (each.level, each.subject, each.subscribers, each.remedy))
    for (level, subject, subscribers, remedy), group in groups:
        lines = [f"{label or level}: {subject}", *(f"  {each.problem}" for each in group)]
        if subscribers:
            lines.append(f"  affects: {', '.join(subscribers)}")
        if not label:
            lines.append(f"  remedy: {remedy}")
        print(*map(escape, lines), "", sep="\n")


def asyncapi(
    target: Target,
    version: Annotated[str, typer.Option(help="The version of your service, for the document.")] = "1.0.0",
) -> None:
    """Print the bus's channels and messages as AsyncAPI 3."""
    from postroad.contracts.asyncapi import asyncapi

    bus = load_bus(target, None)
    print(json.dumps(asyncapi(bus.name, bus.contract(), version), indent=2))


def diagram(
    targets: Annotated[list[str], typer.Argument(metavar="APP:BUS...", help="One bus, or several.")],
) -> None:
    """Print the flow of messages as a Mermaid flowchart."""
    from postroad.contracts.diagram import diagram

    # Each contract is built before the next bus is imported. Otherwise a bus would appear to send the
    # message types that a later import declares.
    print(diagram({bus.name: bus.contract() for bus in (load_bus(target, None) for target in targets)}))
