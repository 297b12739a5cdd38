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
_DATE_FORMATS = {  # For each format code, the length and the strptime pattern.
    "101": (6, "%y%m%d"),
    "102": (8, "%Y%m%d"),
    "203": (12, "%Y%m%d%H%M"),
    "204": (14, "%Y%m%d%H%M%S"),
}


@dataclass
class Segment:
    """One EDIFACT segment, such as `QTY+21:100`.

    Attributes:
        tag: The three-character tag.
        elements: The data elements after the tag, each a list of components.
    """

    tag: str
    elements: list[list[str]]

    @classmethod
    def of(cls, tag: str, *elements: object) -> Self:
        """Build a segment from Python values: `Segment.of("QTY", (21, 100))` is `QTY+21:100`.

        Args:
            tag: The three-character tag.
            *elements: A value for each element. A tuple or list is a composite, and None is empty.

        Returns:
            The segment, with every value as text.
        """
        composites = (each if isinstance(each, tuple | list) else [each] for each in elements)
        return cls(tag, [[_as_text(component) for component in composite] for composite in composites])

    def value(self, element: int, component: int = 1) -> str | None:
        """Get one component as text.

        Args:
            element: The element's position, from 1.
            component: The component's position, from 1.

        Returns:
            The text, or None if the component is empty or absent.

        Raises:
            ValueError: A position is less than 1.
        """
        if element < 1 or component < 1:
            raise ValueError("elements and components count from 1")
        try:
            return self.elements[element - 1][component - 1] or None
        except IndexError:
            return None

    def number(self, element: int, component: int = 1) -> Decimal | None:
        """Get one component as a number. Its decimal mark may be a point or a comma.

        Args:
            element: The element's position, from 1.
            component: The component's position, from 1.

        Returns:
            The number, or None if the component is empty or absent.

        Raises:
            InvalidMessage: The component is not a number.
        """
        text = self.value(element, component)
        if text is None:
            return None
        if not _NUMBER.fullmatch(text.strip()):
            raise InvalidMessage(f"{self.tag} holds {text[:40]!r} where a number belongs: fix the segment")
        return Decimal(text.replace(",", "."))  # EDIFACT has no thousands separator.

    def matches(self, selector: str) -> bool:
        """Test the segment against a selector.

        Args:
            selector: A tag with an optional qualifier, such as "LIN" or "QTY+21".

        Returns:
            Whether the tag matches, and the first component too if a qualifier is given.
        """
        tag, _, qualifier = selector.partition("+")
        return self.tag == tag and (not qualifier or self.value(1) == qualifier)


@dataclass
class SegmentGroup:
    """A run of segments, searched by selector: a tag with an optional qualifier, such as "QTY+21".

    Attributes:
        segments: The segments, in order.
    """

    segments: list[Segment]

    def find_all(self, selector: str) -> list[Segment]:
        """Find every segment that matches.

        Args:
            selector: Such as "LIN" or "QTY+21".

        Returns:
            The segments, in order.
        """
        return [segment for segment in self.segments if segment.matches(selector)]

    def find(self, selector: str) -> Segment | None:
        """Find the first segment that matches.

        Args:
            selector: Such as "LIN" or "QTY+21".

        Returns:
            The segment, or None.
        """
        return next((segment for segment in self.segments if segment.matches(selector)), None)

    def value(self, selector: str, element: int, component: int = 1) -> str | None:
        """Get a component of the first matching segment as text.

        Args:
            selector: Such as "LIN" or "QTY+21".
            element: The element's position, from 1.
            component: The component's position, from 1.

        Returns:
            The text, or None if no segment matches or the component is empty.
        """
        segment = self.find(selector)
        return segment.value(element, component) if segment else None

    def number(self, selector: str, element: int, component: int = 1) -> Decimal | None:
        """Get a component of the first matching segment as a number.

        Args:
            selector: Such as "QTY+21".
            element: The element's position, from 1.
            component: The component's position, from 1.

        Returns:
            The number, or None if no segment matches or the component is empty.

        Raises:
            InvalidMessage: The component is not a number.
        """
        segment = self.find(selector)
        return segment.number(element, component) if segment else None

    def datetime(self, selector: str) -> datetime | None:
        """Get the date and time of the first matching DTM segment.

        Args:
            selector: Such as "DTM+137".

        Returns:
            A naive datetime, since the segment has no time zone, or None if there is no value.

        Raises:
            InvalidMessage: The value is not valid in format 101, 102, 203 or 204.
        """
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
        """Get the segments before the first match. `before("LIN")` is a message's heading.

        Args:
            selector: Such as "LIN".

        Returns:
            Those segments, or all segments if none matches.
        """
        return SegmentGroup(list(takewhile(lambda segment: not segment.matches(selector), self.segments)))

    def groups(self, selector: str, until: Sequence[str] = ()) -> list["SegmentGroup"]:
        """Split the segments into groups, such as one for each order line.

        Args:
            selector: The segment that starts a group, such as "LIN".
            until: Further tags that end a group. The selector's tag, UNS and CNT always do.

        Returns:
            A group for each match, which begins with the matching segment.
        """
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
    """The segments between UNH and UNT, with the details from the UNH and UNB around them.

    Attributes:
        type: The message type, such as "ORDERS".
        version: The directory version, release and agency.
        reference: The message's reference in UNH.
        sender: The id of the interchange's sender.
        recipient: The id of the interchange's recipient.
        interchange: The interchange's control reference.
        test: Whether the sender marked the interchange as a test.
    """

    type: str
    version: str = "D:96A:UN"
    reference: str = ""
    sender: str = ""
    recipient: str = ""
    interchange: str = ""
    test: bool = False


def _as_text(value: object) -> str:
    if isinstance(value, Decimal | float):
        return format(Decimal(str(value)), "f")
    return "" if value is None else str(value)
