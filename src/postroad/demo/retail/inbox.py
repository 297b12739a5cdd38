"""Suppliers answer in four formats. Each file is archived, and read into one form."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from postroad import Envelope, Handlers, Reject, document
from postroad.demo.retail.database import Db, sql
from postroad.demo.retail.documents import edifact, tables, ubl
from postroad.demo.retail.documents.model import Confirmation, Reading
from postroad.demo.retail.settings import CONFIRMATIONS_FOLDER
from postroad.endpoints import File, FolderSource
from postroad.formats import format_of

handlers = Handlers()


@document("retail.inbox.file", key="name")
@dataclass
class SupplierFile(File):
    pass


@document("retail.inbox.fault")
@dataclass
class Faulty:
    fault: str


handlers.add_source(FolderSource(CONFIRMATIONS_FOLDER, SupplierFile, quiet=0.5))


@handlers.wire_tap
def archive_file(file: SupplierFile, db: Db) -> None:
    sql(db, "insert into archive values (?, ?)", file.name, file.content)


def _is(*formats: str) -> Callable[[Envelope], bool]:
    return lambda file: format_of(file.key or "", b64decode(file.data["content"])) in formats


normalizer = handlers.normalizer(Reading, on="retail.inbox.file", name="normalize", on_dead="skip")


@normalizer.translator(when=_is("edifact"))
def from_ordrsp(file: SupplierFile) -> Reading:
    return Reading.of(file, edifact.read_confirmations)


@normalizer.translator(when=_is("xml"))
def from_ubl(file: SupplierFile) -> Reading:
    return Reading.of(file, ubl.read_confirmations)


@normalizer.translator(when=_is("csv", "excel"))
def from_table(file: SupplierFile) -> Reading:
    return Reading.of(file, tables.read_confirmations)


@handlers.handler
def sort_file(reading: Reading) -> Iterator[Confirmation | Faulty]:
    """A file may answer several orders, and a bad row stops none of the others."""
    yield from reading.confirmations
    yield from map(Faulty, reading.faults)


@handlers.handler
def keep_fault(faulty: Faulty) -> None:
    raise Reject(faulty.fault, invalid=True)
