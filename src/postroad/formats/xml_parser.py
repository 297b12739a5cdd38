"""Parses XML into events with local names. It rejects entities, deep nesting and oversized values."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any, TypeAlias
from xml.etree.ElementTree import ParseError
from xml.parsers import expat

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from postroad.core import limits
from postroad.formats.records import Settings, UnreadableFile, as_text

Attributes: TypeAlias = dict[str, str]

_MAX_BUFFERED = 64 * 1024 * 1024
_CHUNK = 256 * 1024


class Handler:
    is_buffering = False  # Whether the handler keeps the events in memory, as when it builds a tree.

    def start(self, name: str, attributes: Attributes, line: int) -> None: ...
    def text(self, text: str) -> None: ...
    def end(self, name: str) -> None: ...


def parse(stream: IO[bytes], handler: Handler, settings: Settings) -> Iterator[None]:
    """Feed the document to `handler`, and yield after each chunk so that the caller can take results."""
    events = _Events(handler)
    parser = DefusedXMLParser(target=events)
    events.expat = parser.parser
    source: Any
    with as_text(stream, settings) if settings.encoding else nullcontext(stream) as source:
        while True:
            chunk = source.read(_CHUNK)
            events.buffered += len(chunk)
            events.since_tag += len(chunk)
            if events.buffered > _MAX_BUFFERED or events.since_tag > limits.MAX_BODY:
                raise UnreadableFile(
                    "the XML is over the limit of 64 MiB a record and 16 MiB a value: split it"
                )
            try:
                parser.feed(chunk) if chunk else parser.close()
            except DefusedXmlException:
                raise UnreadableFile(
                    "the XML declares entities, which are not expanded: remove its DOCTYPE"
                ) from None
            except ParseError as error:
                raise _malformed(error, ended=not chunk) from None
            except (LookupError, ValueError) as error:
                if events.started:
                    raise
                raise UnreadableFile(
                    f"the XML's declared encoding cannot be used ({error}): name it in the `encoding` setting"
                ) from None
            yield
            if not chunk:
                return


def _malformed(error: ParseError, *, ended: bool) -> UnreadableFile:
    cause = expat.ErrorString(error.code)
    remedy = "fix the text"
    if ended:
        remedy = "it is empty or cut short, so get the whole file"
    elif "token" in cause or "encoding" in cause:
        remedy = "write & as &amp; and < as &lt;, or name the file's true encoding in the `encoding` setting"
    line, column = error.position
    return UnreadableFile(f"line {line}, character {column + 1}: not valid XML, {cause}: {remedy}")


class _Events:
    expat: Any

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.data = handler.text
        self.started = False
        self.depth = self.buffered = self.since_tag = 0

    def start(self, tag: str, attributes: Attributes) -> None:
        self.started = True
        self.since_tag = 0
        self.depth += 1
        if self.depth > limits.MAX_NESTING:
            raise UnreadableFile(f"the XML nests deeper than {limits.MAX_NESTING} levels: flatten it")
        if not self.handler.is_buffering:
            self.buffered = 0
        # If two attributes have the same local name, the one without a prefix wins.
        if "}" in "".join(attributes):
            attributes = {
                name.rpartition("}")[2]: value
                for name, value in sorted(attributes.items(), key=lambda item: "}" not in item[0])
            }
        self.handler.start(tag.rpartition("}")[2], attributes, self.expat.CurrentLineNumber)

    def end(self, tag: str) -> None:
        self.depth -= 1
        self.handler.end(tag.rpartition("}")[2])
