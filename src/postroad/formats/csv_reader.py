"""Reads CSV in constant memory, and detects its separator and header row."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO, TextIO

from postroad.core import limits
from postroad.formats.records import Record, Settings, UnreadableFile, as_text
from postroad.formats.tables import (
    HEADER_WITHIN,
    Header,
    Row,
    Table,
    find_header,
    is_blank,
    no_header,
)
from postroad.formats.values import SAMPLE_ROWS

_SEPARATORS = ",;\t|"
_SAMPLE_SIZE = 1024 * 1024
_SEPARATOR_LINE = re.compile(r'"?sep=([^"\r\n])', re.IGNORECASE)  # Excel's way to name the separator.


def read(stream: IO[bytes], message: type | None, settings: Settings) -> Iterator[Record]:
    with as_text(stream, settings, newline="") as text:
        lines = _lines(text)
        head = _head(lines)
        separators = settings.separator or _SEPARATORS
        if head and (stated := _SEPARATOR_LINE.match(head[0])):
            separators, head[0] = settings.separator or stated[1], "\n"
        separator, header = _layout(head, separators, message, settings)
        sample = list(_Rows(head, separator))[header.row + 1 :]
        rows = _Rows(chain(head, lines), separator)
        table = Table(
            header, sample, message, settings, lambda _: "".join(rows.row_lines).rstrip("\r\n").encode()
        )
        yield from _records(rows, table, header)


def _records(rows: "_Rows", table: Table, header: Header) -> Iterator[Record]:
    width = max(index for index, heading in enumerate(header.cells) if heading) + 1
    for number, row in islice(enumerate(rows, 1), header.row + 1, None):
        # An extra or missing separator shifts cells into the wrong columns, so the length must match.
        if len(row) == width or (len(row) == len(header.cells) and is_blank(row[width:])):
            if record := table.record(number, row):
                yield record
        elif rows.fault:
            yield table.refuse(number, row, rows.fault)
        elif not is_blank(row):
            remedy = (
                "put quotes around a cell that holds the separator" if len(row) > width else "add the rest"
            )
            yield table.refuse(number, row, f"the header has {width} cells and this row {len(row)}: {remedy}")


def _lines(text: TextIO) -> Iterator[str]:
    while line := text.readline(limits.MAX_BODY):
        if len(line) == limits.MAX_BODY:
            raise UnreadableFile("a line is over the limit of 16 MiB: check that the file is CSV")
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == SAMPLE_ROWS or size > _SAMPLE_SIZE:
            break
    return head


def _usual_length(rows: Iterable[Row]) -> int:
    lengths = Counter(len(row) for row in rows if not is_blank(row))
    return lengths.most_common(1)[0][0] if lengths else 0


def _layout(head: list[str], separators: str, message: type | None, settings: Settings) -> tuple[str, Header]:
    """Choose the separator that gives the most plausible header and rows."""
    layouts = []
    for separator in separators:
        rows = list(islice(_Rows(head, separator), HEADER_WITHIN))
        if header := find_header(rows, message, settings):
            length = len(header.cells)
            if message is None:
                # Prefer the earliest header: decimal commas split a semicolon file's rows, but not its
                # header.
                score = (header.matches > 1, -header.row, length == _usual_length(rows), header.matches)
            else:
                score = (header.usable, header.matches, length == _usual_length(rows), length)
            layouts.append((score, separator, header))
    if not layouts:
        raise no_header()
    return max(layouts, key=lambda layout: layout[0])[1:]


class _Rows:
    """Parses rows and keeps the current row's source lines.

    A row with broken quotes is yielded as an empty list, with `fault` set.
    """

    def __init__(self, lines: Iterable[str], separator: str) -> None:
        self.lines, self.separator = iter(lines), separator
        self.unread: deque[str] = deque()
        self.row_lines: list[str] = []
        self.reread = 0  # How many of those are being parsed for the second time.
        self.fault: str | None = None

    def _feed(self) -> Iterator[str]:
        row_lines, size = self.row_lines, 0
        while self.unread:
            row_lines.append(self.unread.popleft())
            self.reread += 1
            yield row_lines[-1]
        for line in self.lines:
            size = len(line) + (size if row_lines else 0)
            if size > limits.MAX_BODY:
                raise UnreadableFile("a row is over the limit of 16 MiB: check its quotes")
            row_lines.append(line)
            yield line

    def __iter__(self) -> Iterator[Row]:
        row_lines, spaced = self.row_lines, self.separator != " "
        while True:
            try:
                for row in csv.reader(
                    self._feed(), delimiter=self.separator, skipinitialspace=spaced, strict=True
                ):
                    yield row
                    row_lines.clear()
                    self.reread = 0
                return
            except csv.Error as error:
                # An unclosed quote swallows the following lines, so those lines are parsed again. They
                # stay in the bad row if that happens to them twice, or the time would be quadratic.
                kept = max(1, self.reread)
                self.unread.extendleft(reversed(row_lines[kept:]))
                del row_lines[kept:]
                self.fault = (
                    "a quote is misplaced or not closed: close it, and double any quote inside a cell"
                )
                if "limit" in str(error):
                    self.fault = (
                        f"a cell is over {csv.field_size_limit():,} characters: shorten it or close its quote"
                    )
            yield []
            row_lines.clear()
            self.reread, self.fault = 0, None
