"""Reads JSON records from one object, an array, JSON Lines or concatenated objects, in constant memory.

ijson is faster, but it gives parsed values instead of each record's text, so numbers are respelled and a lone
surrogate silently becomes "?". It also reports no line numbers, cannot continue after a bad line, and has no
limit on a record's size.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import IO, TextIO

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.formats.cloudevents import MAX_EVENT, from_structured
from postroad.formats.records import Record, Settings, UnreadableFile, as_text, undecodable

_CHUNK = 64 * 1024
_LONGEST_TOKEN = 16  # An error this near the buffer's end may only mean that a value is cut in two.
_TOO_LARGE = "the record is over the limit of 16 MiB: keep the content elsewhere and send a reference to it"

_NOT_SPACE = re.compile(r"[^ \t\n\ufeff]")  # Concatenated files have byte-order marks in the middle.
_LINE_END = re.compile(r"\n")
_NEXT_OBJECT = re.compile(r"[^\[,:\s]\s*\n(?=\{)")
_THREE_LINES = re.compile(r"(?:[^\n]*+\n\s*+){2}\S")
_LINES_FOLLOW = re.compile(r"[^\n]*+\n\s*+\{[^\n]*\}[ \t]*\n\s*\{")
_scan = json.JSONDecoder(parse_int=float).raw_decode


class _Probe(msgspec.Struct, gc=False):
    specversion: msgspec.Raw = msgspec.Raw()


_probe = msgspec.json.Decoder(_Probe).decode


def read_json(stream: IO[bytes], settings: Settings, channel: str) -> Iterator[Record]:
    # Undecodable bytes pass through as surrogates, so that only their own record fails.
    with as_text(stream, settings, errors="surrogateescape") as text:
        yield from _Reader(text, settings, channel).records()


class _InvalidJson(Exception):
    """The text is not a JSON value, so the end of the record is unknown."""


class _Reader:
    def __init__(self, text: TextIO, settings: Settings, channel: str) -> None:
        self.text, self.settings, self.channel = text, settings, channel
        self.buffer = ""
        self.ahead: deque[str] = deque()  # Text that was read, and comes after the buffer.
        self.at = 0
        self.line = 1

    def records(self) -> Iterator[Record]:
        in_lines = False  # Whether the previous record had a line to itself, as in JSON Lines.
        while first := self._peek():
            if first == "[" and not in_lines:
                yield from self._array()
                continue
            line_end = self.buffer.find("\n", self.at, self.at + _CHUNK)
            if line_end > 0 and self.buffer[line_end - 1] == "}":
                record = self._record(self.buffer[self.at : line_end])
                if record.problem is None:
                    self.at, self.line, in_lines = line_end + 1, self.line + 1, True
                    yield record
                    continue
            try:
                record = self._next_value()
                in_lines = record.number == self.line and self.buffer.startswith("\n", self.at)
            except _InvalidJson as broken:
                record = self._skip_broken(str(broken), in_lines)
                self._shrink()
            yield record

    def _array(self) -> Iterator[Record]:
        self.at += 1
        try:
            mark = self._peek()
            while mark != "]":
                yield self._next_value()
                mark = self._peek()
                if mark == ",":
                    self.at += 1
                    if self._peek() == "]":
                        raise _InvalidJson("not valid JSON (a comma follows the last record): remove it")
                elif not mark:
                    raise _InvalidJson(
                        "the file ends inside the array, so it is cut short: get the whole file"
                    )
                elif mark != "]":
                    raise _InvalidJson("not valid JSON (a comma or ] must follow a record): fix the text")
        except _InvalidJson as broken:
            raise self._stop(str(broken)) from None
        self.at += 1

    def _stop(self, problem: str) -> UnreadableFile:
        return UnreadableFile(f"line {self.line}: {problem}. Nothing from there on was read")

    def _fill(self) -> bool:
        """Read more text. The buffer doubles for a long record, so rescanning it takes linear time."""
        kept = self.buffer[self.at :]
        if self.ahead:
            more = "".join(self.ahead.popleft() for _ in range(min(len(self.ahead), 1 + len(kept) // _CHUNK)))
        else:  # Between records, read one line at a time, so that records from a slow pipe are not delayed.
            more = self.text.read(max(_CHUNK, len(kept))) if kept else self.text.readline(_CHUNK)
        self.buffer, self.at = kept + more, 0
        return bool(more)

    def _shrink(self) -> None:
        """A syntax error counts all the lines before it, so many in a large buffer take quadratic time."""
        if len(self.buffer) > 4 * _CHUNK:
            starts = reversed(range(self.at, len(self.buffer), _CHUNK))
            self.ahead.extendleft(self.buffer[start : start + _CHUNK] for start in starts)
            self.buffer, self.at = "", 0

    def _take(self, end: int) -> str:
        taken = self.buffer[self.at : end]
        self.at = end
        self.line += taken.count("\n")
        return taken

    def _peek(self) -> str:
        """Skip white space and return the next character, or "" at the end of the file."""
        while not (found := _NOT_SPACE.search(self.buffer, self.at)):
            self._take(len(self.buffer))
            if not self._fill():
                return ""
        if found.start() != self.at:
            self._take(found.start())
        return found[0]

    def _next_value(self) -> Record:
        ended = False
        while True:
            try:
                end = _scan(self.buffer, self.at)[1]
                if end < len(self.buffer) - _LONGEST_TOKEN or ended or self.buffer[end - 1] in '}]"':
                    break
            except RecursionError:
                raise _InvalidJson(str(limits.too_deep())) from None
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or error.pos > len(self.buffer) - _LONGEST_TOKEN
                if ended or not cut:
                    raise _InvalidJson(self._describe(error)) from None
            if len(self.buffer) - self.at > MAX_EVENT:
                raise _InvalidJson(_TOO_LARGE)
            ended = not self._fill()
        record = self._record(self.buffer[self.at : end])
        self._take(end)
        return record

    def _describe(self, error: json.JSONDecodeError) -> str:
        if "\0" in self.buffer[self.at : self.at + 4]:
            raise self._stop(undecodable(self.settings))
        if error.pos >= len(self.buffer):
            return "not valid JSON (the file ends too soon): get the whole file"
        line = self.line + self.buffer.count("\n", self.at, error.pos)
        if self.buffer.startswith(("//", "/*", "#"), error.pos):
            return f"not valid JSON (line {line} has a comment): remove it"
        cause = error.msg.removesuffix(" at")
        return f"not valid JSON ({cause[0].lower()}{cause[1:]}, noticed in line {line}): fix the text"

    def _skip_broken(self, problem: str, in_lines: bool) -> Record:
        """Skip one line of JSON Lines, or otherwise everything up to the next top-level object."""
        while not in_lines and not _THREE_LINES.match(self.buffer, self.at):
            if len(self.buffer) - self.at > MAX_EVENT or not self._fill():
                break
        one_line = in_lines or _LINES_FOLLOW.match(self.buffer, self.at)
        boundary = _LINE_END if one_line and not self.buffer.startswith("{\n", self.at) else _NEXT_OBJECT
        line, start = self.line, None
        while not (found := boundary.search(self.buffer, self.at)):
            if len(self.buffer) - self.at > MAX_EVENT:
                if boundary is _NEXT_OBJECT and "\n" in self.buffer[self.at :]:
                    raise self._stop(problem)
                boundary = _LINE_END
                passed = self._take(len(self.buffer))
                start = start or passed[:_CHUNK]
            if not self._fill():
                break
        rest = self._take(found.end() if found else len(self.buffer))
        raw = start or rest.rstrip()
        if more_lines := raw.count("\n"):
            problem += f". Lines {line} to {line + more_lines} were not read"
        return Record(line, "line", problem=problem, raw=_original(raw))

    def _record(self, text: str) -> Record:
        try:
            body = text.encode()
            if not text.startswith("{"):
                raise InvalidMessage("a record must be a JSON object: write it as {...}")
            if _probe(body).specversion:
                return Record(self.line, "line", envelope=from_structured(body, self.channel))
            # Compact the JSON, so that a reformatted record has the same body.
            body = msgspec.json.format(body, indent=-1)
            limits.check_size(body)
            limits.check_nesting(body)
            return Record(self.line, "line", body)
        except UnicodeEncodeError:
            problem = undecodable(self.settings)
        except RecursionError:
            problem = str(limits.too_deep())
        except msgspec.DecodeError as error:
            problem = f"{error}: JSON has no NaN, Infinity or lone surrogate, so write null or a string"
        except InvalidMessage as error:
            problem = str(error)
        return Record(self.line, "line", problem=problem, raw=_original(text))


def _original(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
