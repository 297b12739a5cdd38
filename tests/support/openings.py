"""The open groups, gaps and instances in a store, as an operator's tool reads them."""

from postroad.operations.reports.pattern_state import describe
from tests.support.database import query


def openings(url):
    rows = query(url, "select label, value from postroad.state where label is not null order by key")
    return [{"label": label, **describe(label, bytes(value))} for label, value in rows]
