"""An EDIFACT message as segments, and ways to pick values from it.

Elements and components count from 1, as in the UN directories: in `QTY+21:100:PCE`,
element 1, component 2 is "100". A selector is a tag with an optional qualifier: "LIN", "QTY+21".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import takewhile
from typing import Self

from postroad.core.errors import InvalidMessage

CHARSETS = {
    "UNOA": "ascii",
    "UNOB": "ascii",
    "UNOC": "iso-8859-1",
    "UNOD": "iso-8859-2",
    "UNOE": "iso-8859-5",
    "UNOF": "iso-8859-7",
    "UNOG": "iso-8859-3",
    "UNOH": "iso-8859-4",
    "UNOI": "iso-8859-6",
    "UNOJ": "iso-8859-8",
    "UNOK": "iso-8859-9",
    "UNOW": "utf-8",
    "UNOY": "utf-8",
}
SERVICE_TAGS = ("UNA", "UNB", "UNG", "UNH", "UNT", "UNE", "UNZ")
TAG = re.compile(r"[A-Z][A-Z0-9]{2}")

_NUMBER = re.compile(r"-?([0-9]+[.,]?[0-9]*|[.,][0-9]+)")
_DATE_FORMATS = {  # by code: the length, and how to read it
    "101": (6, "%y%m%d"),
    "102": (8, "%Y%m%d"),
    "203": (12, "%Y%m%d%H%M"),
    "204": (14, "%Y%m%d%H%M%S"),
}


@dataclass
class Segment:
    tag: str
    elements: list[list[str]]

    @classmethod
    def of(cls, tag: str, *elements: object) -> Self:
        """`Segment.of("QTY", (21, 100))` is `QTY+21:100`. A tuple is a composite, and None is empty."""
        composites = (each if isinstance(each, tuple | list) else [each] for each in elements)
        return cls(tag, [[_as_text(component) for component in composite] for composite in composites])

    def value(self, element: int, component: int = 1) -> str | None:
        """None where the segment says nothing."""
        if element < 1 or component < 1:
            raise ValueError("elements and components count from 1")
        try:
            return self.elements[element - 1][component - 1] or None
        except IndexError:
            return None

    def number(self, element: int, component: int = 1) -> Decimal | None:
        text = self.value(element, component)
        if text is None:
            return None
        if not _NUMBER.fullmatch(text.strip()):
            raise InvalidMessage(f"{self.tag} holds {text[:40]!r} where a number belongs: mend the segment")
        return Decimal(text.replace(",", "."))  # EDIFACT has no thousands mark

    def matches(self, selector: str) -> bool:
        tag, _, qualifier = selector.partition("+")
        return self.tag == tag and (not qualifier or self.value(1) == qualifier)


@dataclass
class SegmentGroup:
    """Segments in order. A lookup takes the first that matches, and gives None if none does."""

    segments: list[Segment]

    def find_all(self, selector: str) -> list[Segment]:
        return [segment for segment in self.segments if segment.matches(selector)]

    def find(self, selector: str) -> Segment | None:
        return next((segment for segment in self.segments if segment.matches(selector)), None)

    def value(self, selector: str, element: int, component: int = 1) -> str | None:
        segment = self.find(selector)
        return segment.value(element, component) if segment else None

    def number(self, selector: str, element: int, component: int = 1) -> Decimal | None:
        segment = self.find(selector)
        return segment.number(element, component) if segment else None

    def datetime(self, selector: str) -> datetime | None:
        """The value of a DTM segment such as "DTM+137". EDIFACT states no time zone for it."""
        text, code = self.value(selector, 1, 2), self.value(selector, 1, 3)
        if text is None:
            return None
        length, pattern = _DATE_FORMATS.get(code or "", (0, ""))
        try:
            if len(text) == length:
                return datetime.strptime(text, pattern)
        except ValueError:
            pass
        raise InvalidMessage(
            f"{selector} holds {text[:40]!r} in format {code}: write it in format {', '.join(_DATE_FORMATS)}"
        )

    def before(self, selector: str) -> "SegmentGroup":
        """The segments up to the first match: `before("LIN")` is a message's heading."""
        return SegmentGroup(list(takewhile(lambda segment: not segment.matches(selector), self.segments)))

    def groups(self, selector: str, until: Sequence[str] = ()) -> list["SegmentGroup"]:
        """A group for each match, up to the next segment with its tag, a tag in `until`, or UNS."""
        ends = {selector.partition("+")[0], "UNS", "CNT", *([until] if isinstance(until, str) else until)}
        groups: list[SegmentGroup] = []
        inside = False
        for segment in self.segments:
            if segment.matches(selector):
                groups.append(SegmentGroup([]))
                inside = True
            elif segment.tag in ends:
                inside = False
            if inside:
                groups[-1].segments.append(segment)
        return groups


@dataclass(kw_only=True)
class EdifactMessage(SegmentGroup):
    """What stands between UNH and UNT, with what the envelopes around it say."""

    type: str  # such as "ORDERS"
    version: str = "D:96A:UN"
    reference: str = ""
    sender: str = ""
    recipient: str = ""
    interchange: str = ""  # its control reference
    test: bool = False  # the sender marked the interchange as a test


def _as_text(value: object) -> str:
    if isinstance(value, Decimal | float):
        return format(Decimal(str(value)), "f")
    return "" if value is None else str(value)
