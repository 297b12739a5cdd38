"""The buyers' list of what needs a person."""

from dataclasses import dataclass

from postroad import Handlers, command
from postroad.demo.retail.database import Db, sql

handlers = Handlers()


@command("retail.review")
@dataclass
class Review:
    subject: str  # a requisition, an order or a file
    reason: str
    item: str | None = None


@handlers.handler
def list_for_review(review: Review, db: Db) -> None:
    sql(db, "insert into review values (?, ?, ?)", review.subject, review.item, review.reason)
