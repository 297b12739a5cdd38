"""`postroad send`.

The file readers are imported inside the functions, so that the other commands start without them.
"""

import difflib
import os
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import IO, TYPE_CHECKING, Annotated

import msgspec
import typer

from postroad.bus import Bus
from postroad.cli import input_file
from postroad.cli.arguments import AsJson, BrokerUrl, StoreUrl, Target
from postroad.cli.loading import load_bus, open_operations
from postroad.cli.output import console, print_json, print_stderr, show, text
from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage, PostroadError
from postroad.core.messages import topics
from postroad.core.messages.envelope import Headers
from postroad.core.messages.headers import SendHooks
from postroad.core.messages.outgoing import Outgoing, add_headers
from postroad.core.messages.scheduling import checked_priority, checked_tenant
from postroad.core.messages.types import MessageType, type_named
from postroad.operations.wording import counted

if TYPE_CHECKING:
    from postroad.formats import Record
    from postroad.sending.file_messages import FileMessages

_MAX_LISTED = 1000  # bad records in the JSON report; standard error lists them all


def send(
    target: Target,
    channel: Annotated[str, typer.Argument(metavar="CHANNEL", help="The channel to send the records to.")],
    file: input_file.FileName,
    format: Annotated[
        str | None,
        input_file.option("json, csv, excel, xml or edifact. Default: from the suffix or content."),
    ] = None,
    encoding: input_file.Encoding = None,
    separator: input_file.Separator = None,
    decimal: input_file.DecimalMark = None,
    date_order: Annotated[str | None, input_file.option("dmy, mdy or ymd.")] = None,
    sheet: input_file.Sheet = None,
    column: Annotated[
        list[str] | None, input_file.option("FIELD=HEADING, or FIELD=an XML path. Repeatable.")
    ] = None,
    element: Annotated[str | None, input_file.option("Which XML element is a record.")] = None,
    type: Annotated[
        str | None, input_file.option("The records' type, if the channel carries several.")
    ] = None,
    header: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="A header for every record. Repeatable.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="The tenant of every record.")] = None,
    priority: Annotated[int | None, typer.Option(help="From -100 to 100. Higher goes first.")] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
    broker: BrokerUrl = None,
) -> None:
    """Send the records of a JSON, JSON Lines, CloudEvents, CSV, Excel, XML or EDIFACT file."""
    from postroad.sending.file_messages import FileMessages

    headers = parse_headers(header)
    tenant = None if tenant is None else checked_tenant(tenant)
    priority = None if priority is None else checked_priority(priority)
    bus = load_bus(target, store, broker)
    with input_file.open_input(file) as stream:
        messages = FileMessages(
            stream,
            channel,
            _channel_types(bus, channel, type),
            bus.name,
            name="" if file == "-" else file,
            fresh_ids=file == "-",
            is_trusted=True,
            add_headers=partial(_apply_options, bus.sender.service.send_hooks, headers, tenant, priority),
            format=format and format.lower(),
            encoding=encoding,
            separator=separator,
            decimal=decimal,
            date_order=date_order and date_order.lower(),
            sheet=sheet,
            columns=input_file.parse_columns(column),
            element=element,
        )
        is_clean = FileSender(bus, messages, stream, "standard input" if file == "-" else file).run(as_json)
    if not is_clean:
        raise typer.Exit(1)


def _channel_types(bus: Bus, channel: str, type_name: str | None) -> list[MessageType]:
    """Return the types that a channel carries. An unknown channel is refused, as it is probably a typo."""
    from postroad.sending.file_messages import types_on

    if type_name is not None:
        if not (named := type_named(type_name)):
            raise DeclarationError(f"the application declares no type {type_name!r}: import its class there")
        return [named]
    if types := types_on(topics.check_channel(channel), bus.subscriptions.values()):
        return types
    bus.register()
    known = open_operations(bus.store).overview.topics()
    if carried := known.get(channel):
        raise DeclarationError(
            f"{channel} carries {carried}, which this application does not declare: import its class, "
            "so that the records get their keys and ids"
        )
    if not any(topic == channel or topics.matches(topic, channel) for topic in known):
        close = difflib.get_close_matches(channel, known, 1)
        remedy = f"did you mean {close[0]}?" if close else "declare a type with that name, or a handler on it"
        raise DeclarationError(f"no type is named {channel!r}, and no handler takes it: {remedy}")
    return []


def parse_headers(pairs: list[str] | None) -> Headers:
    """Parse `--header` options. Errors never quote a value, because it may be a secret."""
    headers: dict[str, str] = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name != name.strip():
            raise DeclarationError("--header takes NAME=VALUE, as in --header tenant=north")
        if name.startswith("postroad"):
            raise DeclarationError(f"--header: Postroad itself sets {name!r}, so leave it out")
        if name in headers:
            raise DeclarationError(f"--header names {name!r} twice: give it one value")
        headers[name] = value
    try:
        limits.encode_headers(headers)
    except InvalidMessage as error:
        raise DeclarationError(f"--header: {error}") from None
    return headers


def _apply_options(
    hooks: SendHooks | None, given: Headers, tenant: str | None, priority: int | None, outgoing: Outgoing
) -> None:
    """`--header` overrides the bus's `on_send` hooks, and the hooks override the file's own headers."""
    if tenant is not None:
        outgoing.tenant = tenant
    if priority is not None:
        outgoing.priority = priority
    if hooks:
        hooks.override(outgoing)
    add_headers(outgoing, given)


class BadRecord(msgspec.Struct):
    number: int
    place: str
    problem: str


class Report(msgspec.Struct):
    accepted: int = 0
    repeats: int = 0  # duplicates of messages that were accepted earlier
    conflicts: int = 0
    bad: int = 0
    withheld: int = 0  # good records that were not sent, because others are bad
    problems: list[BadRecord] = []
    error: str | None = None  # why it stopped before the end


class FileSender:
    """Sends a file's messages, one commit for each chunk, and prints a report."""

    def __init__(self, bus: Bus, messages: "FileMessages", stream: IO[bytes], name: str) -> None:
        self._bus = bus
        self._messages = messages
        self._stream = stream
        self._name = name
        self._report = Report()

    def run(self, as_json: bool) -> bool:
        """Return True if the whole file was read and no record was bad."""
        from postroad.formats import UnreadableFile

        report = self._report
        try:
            with self._progress_bar():
                self._send()
        except UnreadableFile as error:
            report.error = f"{self._name}: {error}"
        except PostroadError as error:
            report.error = str(error)
        report.bad = self._messages.bad
        report.withheld = self._messages.good if self._messages.is_withheld else 0
        if as_json:
            print_json(report)
        else:
            self._show()
        if report.error:
            print_stderr(f"postroad: {report.error}")
        return not (report.bad or report.error)

    def _send(self) -> None:
        report = self._report
        for chunk in self._messages.chunks(self._report_bad):
            accepted = self._bus.sender.append(chunk)
            report.repeats += len(accepted.repeats)
            report.conflicts += len(accepted.conflicts)
            report.accepted += len(chunk) - len(accepted.repeats) - len(accepted.conflicts)

    def _report_bad(self, record: "Record") -> None:
        print_stderr(f"{self._name}, {record.place}: {record.problem}")
        if len(self._report.problems) < _MAX_LISTED:
            self._report.problems.append(BadRecord(record.number, record.place, record.problem or ""))

    def _progress_bar(self) -> AbstractContextManager[object]:
        from rich.live import Live
        from rich.progress import Progress, TimeElapsedColumn

        terminal = console(stderr=True)
        bar = Progress(*Progress.get_default_columns()[:3], TimeElapsedColumn(), console=terminal)
        task = bar.add_task("")

        def render() -> Progress:
            description, done, total = self._progress()
            bar.update(task, description=description, completed=done, total=total)
            return bar

        if not terminal.is_terminal:
            return nullcontext()
        return Live(console=terminal, get_renderable=render, transient=True, refresh_per_second=5)

    def _progress(self) -> tuple[str, int, int | None]:
        report, messages = self._report, self._messages
        sent = report.accepted + report.repeats + report.conflicts
        description = f"{messages.good + messages.bad:,} read, {sent:,} sent"
        if messages.is_read:
            return description, sent, messages.good
        if not self._stream.seekable():
            return description, 0, None
        file = self._stream.fileno()  # Another thread is reading the stream, so ask the OS for its position.
        return description, os.lseek(file, 0, os.SEEK_CUR), os.fstat(file).st_size

    def _show(self) -> None:
        report = self._report
        counts = [counted(report.repeats, "repeat"), counted(report.conflicts, "conflict")]
        summary = ", ".join([f"{report.accepted:,} accepted", *counts, counted(report.bad, "bad record")])
        show(text(summary, "red" if report.bad or report.error else "green"))
        if report.withheld:
            show(text("Nothing was sent: these records have no id of their own, so the file goes in whole."))
        if report.bad:
            show(text("Fix the file and send it again. No record will be duplicated."))
        if report.conflicts:
            show(text("A conflict has an earlier message's id and another body: postroad dead list"))
