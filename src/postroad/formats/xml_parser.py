"""Parses XML into events with local names. It rejects entities, deep nesting and oversized values.

ElementTree and defusedxml's version of it are not used, because they copy a namespace's URI into each name.
With a long URI, a small document then takes gigabytes.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any, NoReturn, TypeAlias
from xml.parsers import expat

from postroad.core import limits
from postroad.formats.records import Settings, UnreadableFile, as_text

Attributes: TypeAlias = dict[str, str]

_MAX_BUFFERED = 64 * 1024 * 1024
# A DOCTYPE's default attributes are copied to each element, so they could multiply a document's size.
_MAX_DECLARED, _MAX_GROWTH = 100_000, 10
_CHUNK = 256 * 1024


class Handler:
    is_buffering = False  # Whether the handler keeps the events in memory, as when it builds a tree.

    def start(self, name: str, attributes: Attributes, line: int) -> None: ...
    def text(self, text: str) -> None: ...
    def end(self, name: str) -> None: ...


def parse(stream: IO[bytes], handler: Handler, settings: Settings) -> Iterator[None]:
    """Feed the document to `handler`, and yield after each chunk so that the caller can take results."""
    events = _Events(handler)
    source: Any
    with as_text(stream, settings) if settings.encoding else nullcontext(stream) as source:
        while True:
            chunk = source.read(_CHUNK)
            events.buffered += len(chunk)
            events.room_for_defaults += _MAX_GROWTH * len(chunk)
            events.since_tag += len(chunk)
            if events.buffered > _MAX_BUFFERED or events.since_tag > limits.MAX_BODY:
                raise UnreadableFile(
                    "the XML is over the limit of 64 MiB a record and 16 MiB a value: split it"
                )
            try:
                events.parser.Parse(chunk, not chunk)
            except expat.ExpatError as error:
                raise _malformed(error, ended=not chunk) from None
            except (LookupError, ValueError) as error:
                if events.started or isinstance(error, UnreadableFile):
                    raise
                raise UnreadableFile(
                    f"the XML's declared encoding cannot be used ({error}): name it in the `encoding` setting"
                ) from None
            yield
            if not chunk:
                return


def _malformed(error: expat.ExpatError, *, ended: bool) -> UnreadableFile:
    cause = expat.ErrorString(error.code)
    remedy = "fix the text"
    if ended:
        remedy = "it is empty or cut short, so get the whole file"
    elif "token" in cause or "encoding" in cause:
        remedy = "write & as &amp; and < as &lt;, or name the file's true encoding in the `encoding` setting"
    return UnreadableFile(
        f"line {error.lineno}, character {error.offset + 1}: not valid XML, {cause}: {remedy}"
    )


class _Events:
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.started = False
        self.depth = self.buffered = self.since_tag = self.declared = 0
        self.defaults = Counter[str]()  # The size of the attributes that are declared for each tag.
        self.room_for_defaults = _MAX_DECLARED
        parser = self.parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self.start, self.end
        parser.CharacterDataHandler, parser.AttlistDeclHandler = handler.text, self.declare
        parser.EntityDeclHandler, parser.SkippedEntityHandler = _refuse_entities, self.refuse_undefined

    def declare(self, tag: str, name: str, type: str, default: str | None, is_required: int) -> None:
        size = len(name) + len(default or "")
        self.defaults[tag] += size
        self.declared += size
        if self.declared > _MAX_DECLARED:
            raise _too_many_defaults()

    def refuse_undefined(self, name: str, is_parameter: int) -> None:
        if not is_parameter:
            raise UnreadableFile(
                f"line {self.parser.CurrentLineNumber}: not valid XML, undefined entity &{name[:40]};: "
                "write the character itself"
            )

    def start(self, tag: str, attributes: Attributes) -> None:
        self.started = True
        self.since_tag = 0
        self.depth += 1
        if self.depth > limits.MAX_NESTING:
            raise UnreadableFile(f"the XML nests deeper than {limits.MAX_NESTING} levels: flatten it")
        if not self.handler.is_buffering:
            self.buffered = 0
        if self.declared:
            self.buffered += self.defaults[tag]
            self.room_for_defaults -= self.defaults[tag]
            if self.room_for_defaults < 0:
                raise _too_many_defaults()
        # If two attributes have the same local name, the one without a prefix wins.
        if "xmlns" in attributes or ":" in "".join(attributes):
            attributes = {
                name.rpartition(":")[2]: value
                for name, value in sorted(attributes.items(), key=lambda item: ":" not in item[0])
                if name.partition(":")[0] != "xmlns"
            }
        self.handler.start(tag.rpartition(":")[2], attributes, self.parser.CurrentLineNumber)

    def end(self, tag: str) -> None:
        self.depth -= 1
        self.handler.end(tag.rpartition(":")[2])


def _refuse_entities(*_: object) -> NoReturn:
    raise UnreadableFile("the XML declares entities, which are not expanded: remove its DOCTYPE")


def _too_many_defaults() -> UnreadableFile:
    return UnreadableFile("the XML's DOCTYPE adds too many attributes to its elements: remove it")
