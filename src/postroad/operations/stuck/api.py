"""Frees what is stuck."""

from collections.abc import Iterator
from contextlib import contextmanager

from postroad.core.messages.envelope import Headers
from postroad.operations.access import Access
from postroad.operations.stuck import controls, sending
from postroad.operations.stuck.context import ActionContext
from postroad.operations.stuck.forcing import force_abort
from postroad.operations.stuck.messages import StuckMessage
from postroad.operations.stuck.sending import Sendable
from postroad.operations.stuck.target import Target


class Stuck:
    """Acts on waiting messages, and on open groups, gaps, process instances and workflows.

    Each action is safe while workers run, and commits with its entry in the audit log. One that would
    change nothing, as a repeated one does, raises instead: `NotFound` if its target has ended, and `Refused`
    otherwise. An id or key that names several things is refused with their refs.
    """

    def __init__(self, access: Access) -> None:
        self._access = access

    @contextmanager
    def _context(self) -> Iterator[ActionContext]:
        with self._access.transaction() as tx:
            tx.force_index_scans()
            yield ActionContext(tx, self._access.operator)

    def run_now(self, id: str) -> str:
        """Run a waiting, retrying or delayed message now. If what it awaits is still missing, it waits on.

        Args:
            id: The message's id, or its `ref` in one subscription.

        Returns:
            What happens next, for the operator to read.
        """
        with self._context() as context:
            return StuckMessage(context, id).run_now()

    def give_up(self, id: str, awaits: str | None = None) -> str:
        """Make a waiting message a dead letter, as its timeout would. A requester gets a `Fault`.

        Args:
            id: The message's id, or its `ref` in one subscription.
            awaits: Refuse unless this is still what it `awaits`.

        Returns:
            What has happened, for the operator to read.
        """
        with self._context() as context:
            return StuckMessage(context, id).give_up(awaits)

    def cancel(self, id: str, with_dead: bool = True) -> str:
        """Withdraw a message from all its subscriptions, unless one has begun it. A requester gets a `Fault`.

        Args:
            id: The message's id, or its `ref`. A ref never applies to a message that has replaced it.
            with_dead: Whether to withdraw it even if it is a dead letter by now.

        Returns:
            What has happened, for the operator to read.
        """
        with self._context() as context:
            return StuckMessage(context, id).cancel(with_dead)

    def close_group(self, ref: str) -> str:
        """Close an aggregator's or a scatter-gather's group with what it has, as its timeout would.

        Args:
            ref: The `Opening.ref`, or the key of whichever group is open.

        Returns:
            What happens next, for the operator to read.
        """
        with self._context() as context:
            return controls.close_group(Target(context, ref, "group"))

    def skip_gap(self, ref: str) -> str:
        """Let a resequencer go on at the first number that it holds. A skipped number is then `late`.

        Args:
            ref: The `Opening.ref`, or the key of whichever gap is open.

        Returns:
            What happens next, for the operator to read.
        """
        with self._context() as context:
            return controls.skip_gap(Target(context, ref, "gap"))

    def fire_timer(self, ref: str, timer: str | None = None) -> str:
        """Run a process's timer step now, or end a workflow's sleep or timeout.

        Args:
            ref: The `Opening.ref`, or the key of whichever instance is open.
            timer: The timer's name, or its id from `Opening.timer_ids`, which no later timer has. It may
                be left out if there is only one.

        Returns:
            What happens next, for the operator to read.
        """
        with self._context() as context:
            return controls.fire_timer(Target(context, ref, "instance", "workflow"), timer)

    def abort(self, ref: str, force: bool = False) -> str:
        """Abort one process instance or workflow, with its compensation. Its conversation goes on.

        Args:
            ref: The `Opening.ref`, or the key of whichever instance is open.
            force: End it at once, without a worker or its code. A process's compensations are stored, and so
                are still sent. A workflow's are code, and do not run.

        Returns:
            What happens next, for the operator to read.
        """
        with self._context() as context:
            return (force_abort if force else controls.abort)(Target(context, ref, "instance", "workflow"))

    def sendable(self) -> list[Sendable]:
        """List the channels that `send` can validate a message for.

        Returns:
            The channels, by name.
        """
        with self._access.reader() as reader:
            return sending.sendable(reader)

    def send(
        self,
        channel: str,
        body: bytes,
        *,
        id: str | None = None,
        correlation_id: str | None = None,
        tenant: str | None = None,
        headers: Headers | None = None,
    ) -> str:
        """Send a message, validated against the contract that a bus has recorded in the store.

        Args:
            channel: The channel to send to.
            body: The body, as JSON.
            id: The message's id, unless its type takes that from its fields. By default it is new.
            correlation_id: The conversation that it belongs to.
            tenant: Its tenant, instead of the one in its fields.
            headers: Its headers. No bus's `on_send` hooks run.

        Returns:
            The message's id.

        Raises:
            NotFound: The store has no contract for the channel.
            Refused: The message is invalid, its id has been sent before, or its type has no JSON Schema.
        """
        with self._access.reader() as reader:
            message = sending.compose(reader, channel, body, id, correlation_id, tenant, headers or {})
        with self._context() as context:
            return sending.send(context, message)
