"""Publishes `DeadLettered` for each dead letter, however it came about, once any handler takes that."""

import msgspec

from postroad.core.alerts import DEAD_CHANNEL, DeadLettered, letter_ref
from postroad.core.outgoing import ALERT, prepare
from postroad.stores.protocol import Store
from postroad.stores.registry import Declaration
from postroad.stores.sql import Queries

QUERIES = Queries(__file__)

_STEP = 200


def announce_dead_letters(store: Store) -> bool:
    """One step. Returns whether there was any to announce."""
    with store.reading() as sql:
        listeners = dict(map(tuple, sql(QUERIES.listeners, channel=DEAD_CHANNEL)))
        letters = sql(QUERIES.unannounced, step=_STEP) if listeners else []
    if not letters:
        return False
    # The listeners may belong to another bus than that of the process which announces.
    propagate = {
        name for text in listeners.values() for name in msgspec.json.decode(text, type=Declaration).propagate
    }
    events = []
    for message, subscription, died_at, sender, headers, id, *facts in letters:
        # A batch handler's messages have no one cause to inherit the header from, hence the sender.
        if sender not in listeners and f'"{ALERT}":' not in (headers or ""):
            ref = letter_ref(message, subscription)
            passed_on = {
                name: value
                for name, value in msgspec.json.decode(headers or "{}").items()
                if name in propagate
            }
            # The same id from any process, so a crash before the marking makes only a repeat.
            event = prepare(
                DeadLettered(id, ref, *facts),
                "postroad",
                {"id": f"{ref}-{died_at!r}", "headers": {**passed_on, ALERT: True}},
            )
            event.cause, event.causation_id = message, id
            events.append(event)
    if events:
        store.append([events])
    with store.writing() as sql:
        for message, subscription, died_at, *_ in sorted(letters, key=lambda letter: letter[:2]):
            sql(QUERIES.mark, message=message, subscription=subscription, died_at=died_at)
    return True
