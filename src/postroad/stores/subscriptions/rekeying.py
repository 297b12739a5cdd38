"""Gives a subscription's unfinished messages their new keys when its code changes, so that order holds."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from postroad.core.address import Dialect
from postroad.core.errors import CodecUnavailable, DeclarationError
from postroad.core.messages.delivery import AWAITING_REKEY, Delivery
from postroad.core.subscriptions.subscription import Subscription
from postroad.stores.queues.changes import record_changes
from postroad.stores.sql import Queries, Session, json_text
from postroad.stores.subscriptions import registration
from postroad.stores.subscriptions.key_definitions import KeyRecord, current_key, has_keys, key_digest
from postroad.stores.subscriptions.registration import Declaration, Registration
from postroad.stores.subscriptions.renaming import read_stored
from postroad.telemetry.logs import log

QUERIES = Queries(__file__)

_BODIES_AT_ONCE = 100
_COLUMNS = (  # of the query `messages`, as fields of `Delivery`
    "message id channel type source message_key version body content_type encoded_headers correlation_id "
    "causation_id hops accepted_at expires_at kind"
)


class KeysInUse(DeclarationError):
    """Workers with other code still order a backlog by the keys that this code would replace."""


class _Unfinished(NamedTuple):
    message: int
    subscription: int  # 0 for a command that waits for a handler
    key: str | None
    claim: int | None


class Rekeying:
    """Its public methods are `Setup`s, to run after the registration. With unchanged code they only read."""

    def __init__(
        self, dialect: Dialect, bus: str, subscriptions: Sequence[Subscription], registered: Registration
    ) -> None:
        self._dialect = dialect
        self._bus = bus
        self._subscriptions = {each.name: each for each in subscriptions}
        self._registration = registered
        self.is_complete = True

    def note_sender(self, sql: Session, lock: Callable[[], None]) -> None:
        """A process that only sends changes no key. If its keys differ, the next worker checks them all."""
        if all(record.is_mixed for _, _, record in self._outdated(sql)):
            return
        lock()
        for id, subscription, record in self._outdated(sql):
            if record == KeyRecord() and not sql(QUERIES.any_unfinished, id=id):
                _set_record(sql, id, KeyRecord(key_digest(subscription)))
            else:
                _set_record(sql, id, KeyRecord(record.digest, is_mixed=True))

    def rekey(self, sql: Session, lock: Callable[[], None], may_refuse: bool = True) -> None:
        """Raises `KeysInUse` or `CodecUnavailable` only for changed code. Otherwise `is_complete` tells."""
        if not self._outdated(sql):
            return
        lock()
        has_other_workers = bool(self._registration.other_code(sql))
        for id, subscription, record in self._outdated(sql):
            digest = key_digest(subscription)
            try:
                if has_keys(subscription) or record.digest != digest:
                    self._rekey(sql, id, subscription, has_other_workers and record.digest != digest)
            except (KeysInUse, CodecUnavailable):
                if may_refuse and record.digest != digest:
                    raise
                self.is_complete = False
            else:
                # The other workers may send more, so the backlog is checked again when they have gone.
                is_mixed = has_other_workers and has_keys(subscription)
                _set_record(sql, id, KeyRecord(digest, is_mixed))

    def _outdated(self, sql: Session) -> list[tuple[int, Subscription, KeyRecord]]:
        found = []
        for each in read_stored(sql):
            if each.bus == self._bus and each.declaration and each.name in self._subscriptions:
                subscription = self._subscriptions[each.name]
                record = msgspec.json.decode(each.declaration, type=Declaration).keys
                if record != KeyRecord(key_digest(subscription)):
                    found.append((each.id, subscription, record))
        return found

    def _rekey(self, sql: Session, id: int, subscription: Subscription, has_old_workers: bool) -> None:
        lock_claims(sql, self._dialect, id)
        commands = [topic for topic, role in subscription.routes(self._bus) if role == "handler"]
        unfinished = [
            row
            for row in map(_Unfinished._make, sql(QUERIES.unfinished, id=id, channels=commands))
            if _may_change(subscription, row)
        ]
        is_contested = has_old_workers and not sql(QUERIES.is_paused, id=id)[0][0]
        changes = []
        # A claimed message forces a refusal, so those are looked at first.
        for row, key in _changes(sql, subscription, sorted(unfinished, key=lambda row: row.claim is None)):
            if is_contested or row.claim is not None:
                raise KeysInUse(_refusal(self._bus, subscription.name, row.key, key))
            changes.append((row, key))
        if changes:
            set_keys(sql, changes, dead_holds=subscription.options.on_dead == "hold")
            log.info("%s: giving %d unfinished messages their new keys", subscription.name, len(changes))


def lock_claims(sql: Session, dialect: Dialect, subscription: int) -> None:
    """Keep the subscription from claiming until this transaction ends. On SQLite the write lock does that."""
    if dialect == "postgresql":
        sql(QUERIES.lock_claims, id=subscription)


def _may_change(subscription: Subscription, row: _Unfinished) -> bool:
    if subscription.rekeys:  # It works out the key of a message that it has yet to look at.
        return row.subscription != 0 and row.key != AWAITING_REKEY
    return has_keys(subscription) or row.key == AWAITING_REKEY


def _changes(
    sql: Session, subscription: Subscription, unfinished: Sequence[_Unfinished]
) -> Iterator[tuple[_Unfinished, str | None]]:
    names = _COLUMNS.split()
    for start in range(0, len(unfinished), _BODIES_AT_ONCE):
        rows = {row.message: row for row in unfinished[start : start + _BODIES_AT_ONCE]}
        for values in sql(QUERIES.messages, messages=list(rows)):
            row = rows[values[0]]
            delivery = Delivery.partial(key=row.key, **dict(zip(names, values, strict=True)))
            if (key := current_key(subscription, delivery)) != row.key:
                yield row, key


def set_keys(sql: Session, changes: Sequence[tuple[_Unfinished, str | None]], dead_holds: bool) -> None:
    """Give unclaimed deliveries new keys. They keep their places, and no claim may run meanwhile."""
    groups: dict[tuple[int, str | None], list[int]] = {}
    for row, key in changes:
        groups.setdefault((row.subscription, key), []).append(row.message)
    for (subscription, key), messages in groups.items():
        sql(
            QUERIES.set_key,
            subscription=subscription,
            messages=messages,
            key=key,
            is_keyed=key is not None,
            dead_holds=dead_holds,
        )
    for subscription in {row.subscription for row, _ in changes}:
        own = [(row, key) for row, key in changes if row.subscription == subscription]
        record_changes(
            sql, subscription, [(row.message, each) for row, key in own for each in (row.key, key)]
        )


def _set_record(sql: Session, id: int, record: KeyRecord) -> None:
    [(text,)] = sql(registration.QUERIES.declaration, id=id)
    declared = msgspec.structs.replace(msgspec.json.decode(text, type=Declaration), keys=record)
    sql(registration.QUERIES.declare, id=id, declaration=json_text(declared))


def _refusal(bus: str, name: str, old: str | None, new: str | None) -> str:
    return (
        f"{name}: this code gives unfinished messages other keys ({new!r} for {old or None!r}), and workers "
        "with the earlier code still handle them, so their order would be lost. Stop those workers first. "
        f"Or run `postroad pause {bus}/{name}`, let its running messages finish, deploy, and run "
        f"`postroad resume {bus}/{name}` when those workers have gone"
    )
