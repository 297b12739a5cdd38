"""Sends a file's messages commit by commit, and reports on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import msgspec

from postroad.bus import Bus
from postroad.cli.output import console, print_json, show, tell, text
from postroad.core.errors import PostroadError
from postroad.formats import Record, UnreadableFile
from postroad.operations.wording import counted
from postroad.sending.file_messages import FileMessages

_MAX_LISTED = 1000  # in the JSON report; standard error names them all


class BadRecord(msgspec.Struct):
    number: int
    place: str
    problem: str


class Report(msgspec.Struct):
    accepted: int = 0
    repeats: int = 0
    conflicts: int = 0
    bad: int = 0
    withheld: int = 0  # good records that were not sent, because others are bad
    problems: list[BadRecord] = []
    error: str | None = None  # why it stopped before the end


class Sending:
    def __init__(self, bus: Bus, messages: FileMessages, stream: IO[bytes], name: str) -> None:
        self._bus = bus
        self._messages = messages
        self._stream = stream
        self._name = name
        self._report = Report()

    def run(self, as_json: bool) -> bool:
        """Returns whether every record went in, or was a repeat or a conflict."""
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
            tell(f"postroad: {report.error}")
        return not (report.bad or report.error)

    def _send(self) -> None:
        report = self._report
        for chunk in self._messages.chunks(self._name_bad):
            accepted = self._bus.sender.append(chunk)
            report.repeats += len(accepted.repeats)
            report.conflicts += len(accepted.conflicts)
            report.accepted += len(chunk) - len(accepted.repeats) - len(accepted.conflicts)

    def _name_bad(self, record: Record) -> None:
        tell(f"{self._name}, {record.place}: {record.problem}")
        if len(self._report.problems) < _MAX_LISTED:
            self._report.problems.append(BadRecord(record.number, record.place, record.problem or ""))

    @contextmanager
    def _progress_bar(self) -> Iterator[None]:
        from rich.live import Live
        from rich.progress import Progress, TimeElapsedColumn

        terminal = console(stderr=True)
        bar = Progress(*Progress.get_default_columns()[:3], TimeElapsedColumn(), console=terminal)
        task = bar.add_task("")

        def drawn() -> Progress:
            description, done, total = self._progress()
            bar.update(task, description=description, completed=done, total=total)
            return bar

        if terminal.is_terminal:
            with Live(console=terminal, get_renderable=drawn, transient=True, refresh_per_second=5):
                yield
        else:
            yield

    def _progress(self) -> tuple[str, int, int | None]:
        report, messages = self._report, self._messages
        sent = report.accepted + report.repeats + report.conflicts
        description = f"{messages.good + messages.bad:,} read, {sent:,} sent"
        if messages.is_read:
            return description, sent, messages.good
        if not self._stream.seekable():
            return description, 0, None
        file = self._stream.fileno()  # the stream itself belongs to the reading thread
        return description, os.lseek(file, 0, os.SEEK_CUR), os.fstat(file).st_size

    def _show(self) -> None:
        report = self._report
        counts = [counted(report.repeats, "repeat"), counted(report.conflicts, "conflict")]
        summary = ", ".join([f"{report.accepted:,} accepted", *counts, counted(report.bad, "bad record")])
        show(text(summary, "red" if report.bad or report.error else "green"))
        if report.withheld:
            show(text("Nothing was sent: these records have no id of their own, so the file goes in whole."))
        if report.bad:
            show(text("Mend the file and send it again. Nothing will be doubled."))
        if report.conflicts:
            show(text("A conflict has an earlier message's id and another body: postroad dead list"))
