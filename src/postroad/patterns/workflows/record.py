"""A workflow's record: each call that its function made, and each result that it got."""

from bisect import bisect_right
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import BLOBS, Outgoing, blob_header
from postroad.core.messages.types import MessageType, type_named
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.custom import CustomCodec
from postroad.patterns.open_state import WorkflowState

_PAGE_SIZE = 2000  # bytes that the end of the record may have before it becomes a page

CallKind: TypeAlias = Literal["request", "gather", "sleep", "receive", "send"]
ResultKind: TypeAlias = Literal["messages", "timeout", "cancelled"]


class Recorded(msgspec.Struct, array_like=True, gc=False, omit_defaults=True):
    """A message, saved undecoded so that after a deploy it is upcast like any other."""

    id: str
    type: str
    version: int
    body: str | None  # text rather than base64, so that blob cleanup can find claim check references in it
    blobs: str = ""  # the references that the body hides

    @classmethod
    def of(cls, message: Delivery | Outgoing) -> "Recorded":
        return cls.with_content(message.id, message.type, message.version, message.body)

    @classmethod
    def with_content(cls, id: str, type: str, version: int, content: bytes | None) -> "Recorded":
        declared = type_named(type)
        blobs = blob_header(declared, content, version).get(BLOBS, "") if declared else ""
        return cls(id, type, version, None if content is None else content.decode("latin-1"), str(blobs))

    @classmethod
    def arrived(cls, message: Delivery) -> "Recorded":
        """A field that the sender left to a default factory must have the same value in every replay."""
        recorded, declared = cls.of(message), type_named(message.type)
        if declared and not isinstance(declared.codec, CustomCodec):
            with suppress(InvalidMessage):
                if (decoded := recorded.decode(declared)) != recorded.decode(declared):
                    return cls.with_content(
                        message.id, message.type, declared.version, declared.encode(decoded)
                    )
        return recorded

    @property
    def content(self) -> bytes | None:
        return None if self.body is None else self.body.encode("latin-1")

    def decode(self, declared: MessageType) -> Any:
        return declared.decode(self.content, self.version)

    def as_delivery(self, current: Delivery) -> Delivery:
        return msgspec.structs.replace(
            current, id=self.id, type=self.type, version=self.version, body=self.content
        )


class Call(msgspec.Struct, array_like=True, tag=0):
    kind: CallKind
    messages: list[Recorded]  # that it sent
    receives: list[str] = []


class Result(msgspec.Struct, array_like=True, tag=1):
    """It ends the call before it. The first entry is a result too, with the message that began it all."""

    kind: ResultKind
    messages: list[Recorded | None]  # None for a reply that a `gather` gave up on
    at: float
    stamp: str  # differs between two runs of one step, only one of which commits


Entry: TypeAlias = Call | Result

_read_entry = msgspec.json.Decoder(Call | Result).decode
_read_page = msgspec.json.Decoder(list[Call | Result]).decode


class Record:
    def __init__(self, work: UnitOfWork, state: WorkflowState) -> None:
        self._work, self._state = work, state
        self._new_pages: dict[str, bytes] = {}

    async def since(self, index: int) -> list[Entry]:
        ends = self._state.pages
        first = bisect_right(ends, index)
        names = [_page_name(number) for number in range(first, len(ends))]
        stored = await self._work.get_states([name for name in names if name not in self._new_pages])
        pages = [*stored, *(self._new_pages[name] for name in names if name in self._new_pages)]
        entries: list[Entry] = [entry for page in pages for entry in _read_page(page or b"")]
        entries += map(_read_entry, self._state.tail)
        return entries[index - (ends[first - 1] if first else 0) :]

    def clear(self) -> None:
        state = self._state
        for number in range(len(state.pages)):
            self._work.set_state(_page_name(number), None)
        self._new_pages, state.pages, state.tail = {}, [], []
        state.length = state.steps = state.size = 0

    def append(self, entry: Entry) -> None:
        state, encoded = self._state, msgspec.json.encode(entry)
        state.tail.append(msgspec.Raw(encoded))
        state.length, state.size = state.length + 1, state.size + len(encoded)
        if sum(map(len, state.tail)) > _PAGE_SIZE:
            name = _page_name(len(state.pages))
            self._new_pages[name] = page = msgspec.json.encode(state.tail)
            self._work.set_state(name, page)
            state.pages.append(state.length)
            state.tail = []


def last_page(state: WorkflowState) -> str:
    return _page_name(len(state.pages) - 1)


def last_entry(state: WorkflowState, page: bytes | None) -> Entry:
    """`page` is the value of `last_page`, which is needed only if the state has no `tail`."""
    entry: Entry = _read_entry(state.tail[-1]) if state.tail else _read_page(page or b"")[-1]
    return entry


def _page_name(number: int) -> str:
    return f"page {number}"
