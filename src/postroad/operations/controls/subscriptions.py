"""Replays, renames and removes subscriptions."""

from datetime import datetime

from postroad.core.errors import DeclarationError
from postroad.core.handlers.options import Options
from postroad.operations.access import Access
from postroad.operations.directory import Directory
from postroad.operations.errors import Refused
from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.subscriptions import StoredSubscription


class Subscriptions:
    """Replays, renames and removes subscriptions.

    `replay` and `unsubscribe` only start a backlog job. `finish`, or any running bus, then does the job in
    small steps. Every method that takes a `name` also accepts `bus/name`. It raises `NotFound` if there is
    no such subscription, and `Refused` if several buses have the name.
    """

    def __init__(self, access: Access) -> None:
        self._access = access

    def replay(self, name: str, since: datetime, until: datetime | None = None) -> None:
        """Deliver past events again, ahead of later ones.

        Args:
            name: The subscription that gets the events.
            since: Replay the events accepted at or after this time.
            until: Stop just before this time. The default is now.

        Raises:
            Refused: The subscription takes no events, or the range is empty.
        """
        with self._access.transaction() as tx:
            found = _taking_events(tx, name)
            end = tx.now() if until is None else min(until.timestamp(), tx.now())
            if since.timestamp() >= end:
                raise Refused("the range is empty: give a start that is in the past, and before its end")
            tx.subscriptions.request_replay(found.id, since.timestamp(), end)
            tx.actions.add(self._access.operator, "replay", f"from {since} to {until or 'now'}", found.id)

    def replay_from_broker(self, name: str, since: datetime | None = None) -> None:
        """Have the workers deliver the events that Kafka keeps again, ahead of later ones.

        Args:
            name: The subscription that gets the events.
            since: Replay the records with this timestamp or a later one. By default, all.

        Raises:
            Refused: The subscription takes no events, or no worker of its bus has read from Kafka.
        """
        with self._access.transaction() as tx:
            found = _taking_events(tx, name)
            if not any(
                each.bus == found.bus and each.reading.keeps_history for each in tx.monitoring.brokers()
            ):
                raise Refused(
                    f"no worker of {found.bus} has read from a broker that keeps its messages, as Kafka does"
                )
            tx.subscriptions.request_broker_replay(found.id, since.timestamp() if since else 0.0)
            tx.actions.add(
                self._access.operator, "replay", f"from the broker, since {since or 'its start'}", found.id
            )

    def rename(self, name: str, new_name: str) -> None:
        """Rename a subscription. It keeps its backlog, dead letters and state.

        Args:
            name: The current name.
            new_name: The new name, on the same bus.

        Raises:
            Refused: The new name is invalid or taken.
        """
        try:
            Options.of(new_name, {})
        except DeclarationError as error:
            raise Refused(str(error)) from None
        with self._access.transaction() as tx:
            directory = Directory(tx)
            found = directory.find(name)
            if any((each.bus, each.name) == (found.bus, new_name) for each in directory):
                raise Refused(
                    f"{found.bus}/{new_name} exists already: choose another name, or unsubscribe it"
                )
            tx.subscriptions.rename(found, new_name)
            tx.actions.add(self._access.operator, "rename", f"from {found.name} to {new_name}", found.id)

    def unsubscribe(self, name: str, force: bool = False) -> None:
        """Remove a subscription. Its unfinished commands then wait for another handler.

        Args:
            name: The subscription to remove.
            force: Remove it even if workers still run it, and drop its unfinished events and open state.

        Raises:
            Refused: It is part of a detour, or removing it needs `force`.
        """
        with self._access.transaction() as tx:
            found = Directory(tx).find(name)
            if any(found.id in (each.subscription, each.via) for each in tx.subscriptions.detours()):
                raise Refused(f"{found.name} is part of a detour: end that with `postroad detour remove`")
            if not force and tx.subscriptions.has_workers(found.id):
                raise Refused(
                    f"running workers still have {found.name}: deploy code without it first, or add --force"
                )
            if not force and tx.subscriptions.removal_loses_work(found.id):
                raise Refused(
                    f"{found.name} has unfinished work. To keep it, add was={found.name!r} to the handler "
                    "that takes over; to drop it, add --force"
                )
            tx.subscriptions.remove(found)
            tx.actions.add(self._access.operator, "unsubscribe", found.full_name)

    def finish(self, seconds: float) -> bool:
        """Work on the pending backlog jobs in this process.

        Args:
            seconds: Stop after about this long.

        Returns:
            Whether all the jobs are done.
        """
        return self._access.store.backlog_jobs.work(seconds)


def _taking_events(reader: AdminReader, name: str) -> StoredSubscription:
    found = Directory(reader).find(name)
    if not any(route.role in ("subscriber", "tap") for route in found.declaration.routes):
        raise Refused(f"{found.name} takes no events, and a command is never replayed: send it anew")
    return found
