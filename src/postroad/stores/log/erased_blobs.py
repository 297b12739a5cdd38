"""The blobs that erased messages referred to, until a claim check has dealt with them."""

from typing import NamedTuple

from postroad.stores.sql import Database, Queries

QUERIES = Queries(__file__)


class ErasedBlob(NamedTuple):
    checksum: str
    subject: str  # of the erasure
    sent_at: float  # when the last erased message that referred to it was accepted
    erased_at: float


class ErasedBlobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pending(self) -> list[ErasedBlob]:
        with self._database.reading() as sql:
            return [ErasedBlob(*row) for row in sql(QUERIES.pending)]

    def forget(self, blob: ErasedBlob) -> None:
        with self._database.writing() as sql:
            sql(QUERIES.forget, **blob._asdict())
