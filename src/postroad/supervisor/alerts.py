"""Publishes `DeadLettered` for each dead letter, however it came about, once any handler takes that."""

from collections.abc import Collection

from postroad.core.messages.alerts import DEAD_CHANNEL
from postroad.core.messages.outgoing import ALERT, Outgoing, prepare
from postroad.stores.protocol import Store
from postroad.stores.queues.alerts import UnannouncedLetter

_STEP = 200


def announce_dead_letters(store: Store) -> bool:
    """Announce some of them. Returns whether there were any."""
    listeners = store.registry.listeners(DEAD_CHANNEL)
    letters = store.alerts.unannounced(_STEP) if listeners else []
    if not letters:
        return False
    # The listeners may belong to another bus than this process's, so their own settings count.
    propagate = {name for declaration in listeners.values() for name in declaration.propagate}
    # What an alert caused is not announced, or a failing listener would loop. The messages of a list
    # handler inherit no header, so their sender is checked too.
    wanted = [each for each in letters if each.sender not in listeners and ALERT not in each.headers]
    tenants = store.log.tenants([each.message for each in letters])
    alerts = {each.event.ref: _alert(each, propagate, tenants.get(each.message)) for each in wanted}
    store.alerts.mark_announced(letters, alerts)
    store.notify()
    return True


def _alert(letter: UnannouncedLetter, propagate: Collection[str], tenant: str | None) -> Outgoing:
    headers = {name: value for name, value in letter.headers.items() if name in propagate}
    # Every process derives the same id, so two supervisors make only a duplicate.
    id = f"{letter.event.ref}-{letter.died_at!r}"
    alert = prepare(letter.event, "postroad", {"id": id, "headers": {**headers, ALERT: True}})
    alert.cause, alert.causation_id, alert.tenant = letter.message, letter.event.id, tenant
    return alert
