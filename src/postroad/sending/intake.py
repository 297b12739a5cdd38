"""The extension point for sources: what a source implements, and what a worker gives it."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from threading import Event
from typing import Protocol, Unpack

from postroad.core.backoff import backoff
from postroad.core.errors import InvalidMessage, Overloaded, PostroadError, StoreError, describe
from postroad.core.limits import storable
from postroad.core.messages.name_conflicts import check_sent
from postroad.core.messages.outgoing import Outgoing, SendOptions, add_headers, prepare
from postroad.sending.sender import Sender
from postroad.sending.service import Service
from postroad.stores.protocol import Accepted
from postroad.telemetry import tracing
from postroad.telemetry.logs import log

_MIN_BACKOFF, _MAX_BACKOFF = 0.02, 1.0  # seconds


class WorkerStopping(PostroadError):
    """The worker is shutting down, so the source must return without acknowledging what it was sending."""


class Intake:
    """A source's access to the worker that runs it. The worker creates it and passes it to `Source.serve`.

    Attributes:
        stop: A `threading.Event` that is set when the worker shuts down. Sleep with `stop.wait(seconds)`.
        is_idle: The source sets this to true while it has nothing to send, and to false when it finds more.
            `postroad run --until-idle` exits only when every source is idle.
        refusal: The source sets this to the reason why it can never become idle, such as a wrong password.
            `postroad run --until-idle` then fails with that reason.
    """

    def __init__(self, app: Service, worker: int, name: str, stop: Event, wake: Callable[[], None]) -> None:
        self.app = app
        self.worker = worker
        self.stop = stop
        self.is_idle = False
        self.refusal: str | None = None
        self._name = name
        self._sender = Sender(app)
        self._wake = wake
        self._problem: str | None = None
        self._reported: str | None = ""  # Differs from None, so that the first report is always written.

    def send(self, message: object, **options: Unpack[SendOptions]) -> str:
        """Store one message, and return once it is committed. Only then acknowledge it at its origin.

        This waits while a recipient is at its `max_pending` or the store is unavailable. A duplicate of a
        stored message adds nothing, so give each message an id that is the same whenever it is fetched.

        Args:
            message: An instance of a declared type, or an `Envelope`.
            **options: As for `Bus.send`, such as `id` and `headers`. These headers override those of
                `on_send` hooks, and the hooks override an envelope's own.

        Returns:
            The message's id.

        Raises:
            InvalidMessage: The message does not match its type, or is over a limit.
            WorkerStopping: The worker began to shut down during the wait.
        """
        outgoing = self._prepare(message, options)
        self.accept_with_retry([outgoing])
        return outgoing.id

    def send_many(self, messages: Iterable[object], **options: Unpack[SendOptions]) -> list[str]:
        """Store messages in order and in one commit. It waits and detects duplicates as `send` does.

        Args:
            messages: Instances of declared types, or envelopes. They are all held in memory.
            **options: As for `send`, except `id`. They apply to every message.

        Returns:
            The messages' ids, in order.

        Raises:
            InvalidMessage: One of the messages is invalid, or `id` was given. Nothing was stored.
            WorkerStopping: The worker began to shut down during the wait.
        """
        if options.get("id") is not None:
            raise InvalidMessage("one id= would make the messages duplicates: declare id= on their type")
        batch = [self._prepare(message, options) for message in messages]
        self.accept_with_retry(batch)
        return [outgoing.id for outgoing in batch]

    def set_problem(self, problem: str | None) -> None:
        """Show in `postroad status` and the log what is wrong with the source.

        Only a change is written, so call this after every poll. If the store is unavailable, the next call
        writes the change.

        Args:
            problem: A description for operators, or None if the source is healthy.
        """
        self._problem = problem
        self._try_report(problem)

    def accept(self, messages: Iterable[Outgoing]) -> Accepted:
        """For the built-in sources: store prepared messages in one commit, without waiting.

        Args:
            messages: Messages that are already checked and have all their headers.

        Returns:
            Which of them were duplicates or conflicts.

        Raises:
            Overloaded: A recipient is at its `max_pending`. Nothing was stored.
            StoreError: The store cannot be used.
        """
        accepted = self._sender.append(messages, wait=0)
        self._wake()
        return accepted

    def accept_with_retry(self, messages: Sequence[Outgoing]) -> Accepted:
        """For the built-in sources: call `accept` with backoff until it succeeds.

        Args:
            messages: As for `accept`.

        Returns:
            As for `accept`.

        Raises:
            WorkerStopping: The worker began to shut down during the wait.
        """
        delays = backoff(_MIN_BACKOFF, _MAX_BACKOFF)
        while True:
            try:
                accepted = self.accept(messages)
            except (Overloaded, StoreError) as error:
                self._try_report(self._problem if isinstance(error, Overloaded) else describe(error))
            else:
                self._try_report(self._problem)
                return accepted
            if self.stop.wait(next(delays)):
                raise WorkerStopping("the worker is stopping: return from serve, and acknowledge nothing")

    def report(self, problem: str | None) -> None:
        """For the built-in sources: write the source's health, and fail if the store is unavailable.

        Args:
            problem: As for `set_problem`.

        Raises:
            StoreError: The store cannot be used.
        """
        if problem != self._reported:
            self.app.store.workers.report_health(self.worker, self._name, problem)
            if problem:
                log.warning("%s: %s", self._name, problem)
            self._reported = problem

    def _try_report(self, problem: str | None) -> None:
        with suppress(StoreError):
            self.report(problem and storable(problem))

    def _prepare(self, message: object, options: SendOptions) -> Outgoing:
        outgoing = prepare(message, self.app.name, options)
        if taken := self.app.taken_types.get(outgoing.type):
            check_sent(self.app.name, taken, message)
        if self.app.send_hooks:
            # An envelope's headers come from outside, so hooks override them. The source's own come last.
            self.app.send_hooks.override(outgoing)
            add_headers(outgoing, options.get("headers") or {})
        if spans := tracing.spans():
            spans.create(outgoing)
        return outgoing


class Source(Protocol):
    """Brings messages in from another system. Add one to a bus with `bus.add_source`."""

    @property
    def name(self) -> str:
        """What `postroad status` and the logs call this source. A second of one name gets a number."""

    def serve(self, intake: Intake) -> None:
        """Fetch messages and send them through `intake`, until `intake.stop` is set.

        Every worker process calls this on a thread of its own. After an exception it is called again, with
        backoff. Once it returns, the source counts as idle.

        Args:
            intake: Stores the messages, and tells the source when to stop.
        """
