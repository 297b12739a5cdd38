"""Records which messages a pattern has combined, so that an erasure can find what was made from them.

The log gives a message one cause, but a group's result or a process's message may hold data from any of the
pattern's earlier inputs. The record has no content of those inputs. The field names are stored.
"""

import hashlib
from operator import attrgetter

import msgspec

from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import ERASURE_SOURCE
from postroad.core.runs.settlement import StateWrite
from postroad.core.runs.unit_of_work import UnitOfWork

PAGES_KEY = ""  # No instance has this key, so the pages outlast an instance's own state.
_PAGE_SIZE = 8

# A group's page is named after the message that closed it. To find it from a part, the log is divided into
# blocks. The pages of the part's own block are read, and an index names those of other blocks.
INDEX_KEY = "postroad:parts"
BLOCK_SIZE = 1000


class Input(msgspec.Struct, array_like=True, frozen=True, gc=False):
    number: int
    id: str
    channel: str
    key: str | None
    tenant: str | None

    @classmethod
    def of(cls, message: Delivery) -> "Input":
        if message.source == ERASURE_SOURCE:  # An erasure's own `Fault` holds nobody's data.
            return cls(message.message, message.id, message.channel, None, None)
        return cls(message.message, message.id, message.channel, message.message_key, message.tenant)


class Page(msgspec.Struct, array_like=True):
    """Some inputs of one group or instance, in order. It expires with the log's retention, as they do."""

    key: str
    inputs: list[Input]


class Provenance(msgspec.Struct, omit_defaults=True):
    """An open instance's inputs. Every step rewrites this, so the older ones move to pages."""

    name: str = ""
    pages: int = 0
    latest: list[Input] = []

    @property
    def owners_key(self) -> str:
        """The state that has the keys and tenants of the pages, for as long as the instance is open."""
        return f"postroad:owners:{self.name}"

    def page_part(self, page: int) -> str:
        return f"{self.name} {page:09}"

    def add(self, work: UnitOfWork) -> None:
        self.name = self.name or str(work.delivery.message)
        if len(self.latest) >= _PAGE_SIZE:
            self._write_page(work)
            for owner in {msgspec.structs.replace(each, number=0, id="") for each in self.latest}:
                value = msgspec.json.encode(owner)
                work.writes += (StateWrite(self.owners_key, hashlib.sha256(value).hexdigest()[:32], value),)
            self.pages, self.latest = self.pages + 1, []
        self.latest.append(Input.of(work.delivery))

    def close(self, work: UnitOfWork) -> None:
        if self.latest:
            self._write_page(work)
        if self.pages:
            work.writes += (StateWrite(self.owners_key, None, None),)

    def last_page(self, key: str) -> tuple[str, bytes]:
        return self.page_part(self.pages), msgspec.json.encode(Page(key, self.latest))

    def _write_page(self, work: UnitOfWork) -> None:
        work.writes += (StateWrite(PAGES_KEY, *self.last_page(work.key), keep=work.scope.retention),)


def record_group(work: UnitOfWork, parts: list[Input], closing: Delivery) -> None:
    """Record the parts of a group that has just closed, if its function has sent anything."""
    if work.outgoing:
        earlier = sorted((each for each in parts if each.number != closing.message), key=attrgetter("number"))
        Provenance(str(closing.message), latest=[*earlier, Input.of(closing)]).close(work)


def index_parts(work: UnitOfWork, parts: list[Input]) -> None:
    """Let a trace find the group that the current message has closed from any of its parts."""
    closing, by_block = work.delivery.message, dict[int, list[int]]()
    for each in parts if work.outgoing else ():
        if (block := each.number // BLOCK_SIZE) != closing // BLOCK_SIZE:
            by_block.setdefault(block, []).append(each.number)
    for block, numbers in by_block.items():
        value = msgspec.json.encode(numbers)
        work.writes += (StateWrite(INDEX_KEY, f"{block} {closing}", value, keep=work.scope.retention),)
