"""Each bus's contract, kept in the store for other services' `postroad check`."""

from collections.abc import Callable

import msgspec

from postroad.core.subscriptions.contract import Contract
from postroad.stores.sql import Queries, Session, json_text

QUERIES = Queries(__file__)


def record(
    sql: Session, lock: Callable[[], None], bus: str, contract: Callable[[], Contract], runs_handlers: bool
) -> None:
    """A process that only sends may be a version behind, so it keeps what workers have recorded."""
    text, is_from_workers = next(iter(sql(QUERIES.recorded, bus=bus)), (None, False))
    if (runs_handlers or not is_from_workers) and text != (current := json_text(contract())):
        lock()
        sql(QUERIES.record, bus=bus, contract=current, is_from_workers=runs_handlers)


def recorded(sql: Session) -> dict[str, Contract]:
    contracts = {bus: msgspec.json.decode(text, type=Contract) for bus, text in sql(QUERIES.all)}
    subscribed = {(bus, name) for bus, name in sql(QUERIES.subscriptions)}
    for bus, contract in contracts.items():
        contract.subscriptions = {
            name: each for name, each in contract.subscriptions.items() if (bus, name) in subscribed
        }
    return contracts
