"""CSV and Excel, with the columns order, item and quantity, and optionally version and status."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Unpack

from postroad import InvalidMessage
from postroad.demo.retail.documents.model import Confirmation, ConfirmedLine, Status
from postroad.endpoints import File
from postroad.formats import ReadSettings, read_records


@dataclass
class Row:
    order: str
    item: str
    quantity: Decimal | None
    version: int = 1
    status: Status | None = None


def read_confirmations(file: File, **settings: Unpack[ReadSettings]) -> Iterator[Confirmation | str]:
    found: dict[tuple[str, int], Confirmation] = {}
    for record in read_records(file.content, Row, name=file.name, **settings):
        row: Row = record.message
        try:
            if record.problem:
                raise InvalidMessage(record.problem)
            empty = Confirmation(file.name, row.order, row.version)
            line = ConfirmedLine(row.item, row.quantity, row.status)
        except InvalidMessage as error:
            yield f"{record.place}: {error}"
        else:
            found.setdefault((row.order, row.version), empty).lines.append(line)
    yield from found.values()
