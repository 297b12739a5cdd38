"""Reads EDIFACT interchanges. The whole file is checked before its first record is yielded."""

import re
from collections.abc import Iterator
from typing import IO

import msgspec
from pydifact import Characters, Token, Tokenizer

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.formats.edifact import CHARSETS, SERVICE_TAGS, TAG, EdifactMessage, Segment
from postroad.formats.fields import type_of
from postroad.formats.records import Record, Settings, UnreadableFile, read_whole, undecodable
from postroad.formats.writers import segment_text

_MAX_FILE = 64 * 1024 * 1024
_MAX_SEGMENT = 64 * 1024
_MAX_SEGMENTS = 999_999  # The most segments that a message's UNT can count.
_MAX_ELEMENTS = limits.MAX_BODY // len('[""],')  # More cannot fit in a body, and each takes much memory.
_FILLER = re.compile("(?:[ \t\0\x1a\ufeff]|\xef\xbb\xbf)*+")  # Padding and byte-order marks.
_NO_RELEASE = "\uffff"
_C1_CONTROLS = re.compile("[\x80-\x9f]")
_BEGIN_WITH_BGM = {"ORDERS", "ORDRSP", "ORDCHG", "DESADV", "RECADV", "INVOIC", "PRICAT", "REMADV", "INVRPT"}


def read(stream: IO[bytes], message: type | None, settings: Settings) -> Iterator[Record]:
    if message and not settings.translate and not issubclass(message, EdifactMessage):
        raise UnreadableFile(
            f"EDIFACT does not map to {message.__name__} alone: give a function in the `translate` setting"
        )
    content = read_whole(stream, _MAX_FILE)
    try:
        # Latin-1 preserves every byte, so each interchange can be decoded later in its own character set.
        text = content.decode(settings.codec if settings.encoding else "latin-1")
    except UnicodeError:
        raise UnreadableFile(undecodable(settings)) from None
    checker = _Checker()
    # No EDIFACT character set includes line breaks, so they are dropped even inside a value.
    for segments in _interchanges(text.replace("\r", "").replace("\n", ""), settings):
        checker.interchange(segments)
    for record in checker.records:
        yield record if record.body is None else _typed(record, record.body, message, settings)


def _typed(record: Record, body: bytes, message: type | None, settings: Settings) -> Record:
    """Return a new record with the instance, so that a long file's instances are not all kept in memory."""
    try:
        limits.check_size(body)
        if settings.translate is None:
            decoded = (
                type_of(message).decode(body) if message else msgspec.json.decode(body, type=EdifactMessage)
            )
            return Record(record.number, record.unit, body, decoded)
        translated = settings.translate(msgspec.json.decode(body, type=EdifactMessage))
        codec = type_of(message or type(translated))
        if isinstance(translated, codec.cls):
            return Record(record.number, record.unit, *codec.round_trip.encode(translated))
        encoded = codec.encode(translated)  # A dict, say, which the decoding below validates.
        return Record(record.number, record.unit, encoded, codec.decode(encoded))
    except InvalidMessage as error:
        problem = str(error)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        problem = f"the `translate` function failed on this message: {error!r}"
    return Record(record.number, record.unit, problem=problem, raw=body)


def _interchanges(text: str, settings: Settings) -> Iterator[Iterator[Segment]]:
    at = _skip_filler(text, 0)
    if at == len(text):
        raise UnreadableFile("the file is empty, with no interchange: get the whole file")
    while at < len(text):
        marks = ":+.? '"
        if text.startswith("UNA", at):
            marks, at = text[at + 3 : at + 9], _skip_filler(text, at + 9)
        if not text.startswith("UNB", at):
            raise UnreadableFile(
                f"found {text[at : at + 20]!r} where an interchange should begin with UNB: "
                "get the whole file, or check the `format` and `encoding` settings"
            )
        component, element, _, release, _, terminator = tuple(marks.replace(" ", _NO_RELEASE))
        if len({component, element, release, terminator}) < 4:
            raise UnreadableFile(f"UNA{marks} uses one character for two purposes: ask for a corrected file")
        end = _end_of_interchange(text, at, release, terminator)
        interchange = text[at:end] if settings.encoding else _decoded(text[at:end])
        yield _segments(interchange, Characters.from_str(f"{component}{element}.{release} {terminator}"))
        at = _skip_filler(text, end)


def _skip_filler(text: str, at: int) -> int:
    filler = _FILLER.match(text, at)
    return filler.end() if filler else at


def _end_of_interchange(text: str, at: int, release: str, terminator: str) -> int:
    marks = re.escape(release), re.escape(terminator)
    segment = re.compile(r"\s*+((?:[^{0}{1}]++|{0}.)*+){1}".format(*marks), re.DOTALL)
    while found := segment.match(text, at, at + _MAX_SEGMENT):
        at = found.end()
        if found[1].startswith("UNZ"):
            return at
    if len(text) - at > _MAX_SEGMENT:
        raise UnreadableFile(f"a segment is over 64 KiB: check that segments end with {terminator}")
    raise UnreadableFile("the interchange has no closing UNZ, so it is cut short: ask for the whole file")


def _decoded(undecoded: str) -> str:
    """Decode an interchange in the character set that its UNB declares."""
    declared = undecoded[4:8]
    remedy = "ask for a corrected file, or name the true encoding in the `encoding` setting"
    if declared not in CHARSETS:
        raise UnreadableFile(f"UNB declares the unknown character set {declared!r}: {remedy}")
    if undecoded.isascii():
        return undecoded
    content, codec = undecoded.encode("latin-1"), CHARSETS[declared]
    # Any bytes are valid ISO 8859, so without this check UTF-8 text would be silently garbled.
    if codec != "utf-8" and content.decode(errors="ignore").encode() == content:
        raise UnreadableFile(f"UNB declares {declared} ({codec}), but the text looks like utf-8: {remedy}")
    try:
        text = content.decode(codec)
        if not _C1_CONTROLS.search(text):
            return text
    except UnicodeError:
        pass
    raise UnreadableFile(f"UNB declares {declared} ({codec}), but the text has other characters: {remedy}")


def _segments(text: str, characters: Characters) -> Iterator[Segment]:
    elements = [[""]]
    for token in Tokenizer().get_tokens(text, characters):
        if token.type is Token.Type.CONTENT:
            elements[-1][-1] = token.value
        elif token.type is Token.Type.COMPONENT_SEPARATOR:
            elements[-1].append("")
        elif token.type is Token.Type.DATA_SEPARATOR:
            elements.append([""])
        else:
            yield Segment(elements[0][0].strip(), elements[1:])
            elements = [[""]]


class _Checker:
    """Checks the UNB, UNG and UNH envelopes.

    An error inside a message fails only that message. Any other error fails the whole file.
    """

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.number = 0

    def interchange(self, segments: Iterator[Segment]) -> None:
        unb = next(segments)
        self.number += 1
        ung: Segment | None = None
        messages = groups = grouped = 0
        for segment in segments:
            self.number += 1
            fault = None
            if segment.tag == "UNH":
                self._message(unb, segment, segments)
                messages += 1
                grouped += 1
            elif segment.tag == "UNG" and not ung:
                ung, grouped = segment, 0
                groups += 1
            elif segment.tag == "UNE" and ung:
                fault, ung = _trailer_fault(segment, grouped, "messages", ung, 5), None
            elif segment.tag == "UNZ" and not ung:
                fault = _trailer_fault(
                    segment, groups or messages, "groups" if groups else "messages", unb, 5
                )
            else:
                fault = f"found {segment.tag[:20]!r} where UNH or {'UNE' if ung else 'UNZ'} belongs"
            if fault:
                raise self._file_error(fault)

    def _file_error(self, fault: str) -> UnreadableFile:
        earlier = next((f"{each.place}: {each.problem}; " for each in self.records if each.problem), "")
        return UnreadableFile(f"{earlier}segment {self.number}: {fault}: ask for a corrected file")

    def _message(self, unb: Segment, unh: Segment, rest: Iterator[Segment]) -> None:
        start, segments, elements = self.number, [], 0
        for segment in rest:
            self.number += 1
            if segment.tag in SERVICE_TAGS:
                break
            segments.append(segment)
            elements += len(segment.elements)
            if len(segments) > _MAX_SEGMENTS or elements > _MAX_ELEMENTS:
                raise self._file_error(f"a message is over the limit of {_MAX_SEGMENTS:,} segments or 16 MiB")
        if segment.tag != "UNT":
            raise self._file_error(f"the message that starts at segment {start} has no closing UNT")
        if fault := _message_fault(unh, segments, segment):
            raw = "".join(map(segment_text, [unh, *segments, segment])).encode()
            self.records.append(
                Record(start, "segment", problem=f"{fault}: ask for it to be sent again", raw=raw)
            )
            return
        message = EdifactMessage(
            segments,
            type=unh.elements[1][0],
            version=":".join(unh.elements[1][1:]),
            reference=unh.value(1) or "",
            sender=unb.value(2) or "",
            recipient=unb.value(3) or "",
            interchange=unb.value(5) or "",
            test=unb.value(11) == "1",
        )
        self.records.append(Record(start, "segment", msgspec.json.encode(message)))


def _message_fault(unh: Segment, segments: list[Segment], unt: Segment) -> str | None:
    type = unh.value(2)
    if type is None:
        return "UNH names no message type"
    for segment in segments:
        if not TAG.fullmatch(segment.tag):
            return f"{segment.tag[:20]!r} is no segment tag: a terminator before it may lack its release"
    if type in _BEGIN_WITH_BGM and not any(segment.tag == "BGM" for segment in segments):
        return f"the {type} message has no BGM segment"
    return _trailer_fault(unt, len(segments) + 2, "segments", unh, 1)


def _trailer_fault(trailer: Segment, count: int, what: str, header: Segment, reference_at: int) -> str | None:
    faults = []
    stated = (trailer.value(1) or "no").strip()
    if stated.lstrip("0") != str(count).lstrip("0"):
        shown = stated if stated.isalnum() else repr(stated)
        faults.append(f"{trailer.tag} counts {shown:.20} {what}, but there are {count}")
    if trailer.value(2) != header.value(reference_at):
        faults.append(
            f"{trailer.tag} has the reference {trailer.value(2)!r:.40}, "
            f"but {header.tag} has {header.value(reference_at)!r:.40}"
        )
    return ", and ".join(faults) or None
