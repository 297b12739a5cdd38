"""What a worker offers a source of messages, such as a broker or a folder."""

from collections.abc import Callable, Iterable
from threading import Event
from typing import Protocol

from postroad.core.messages.outgoing import Outgoing
from postroad.sending.sender import Sender
from postroad.sending.service import Service
from postroad.stores.protocol import Accepted
from postroad.telemetry.logs import log


class Intake:
    def __init__(self, app: Service, worker: int, name: str, stop: Event, wake: Callable[[], None]) -> None:
        self.app = app
        self.worker = worker
        self.stop = stop
        self.is_idle = False  # the source sets this while it finds nothing, for `--until-idle`
        self.refusal: str | None = None  # why it can never become idle, such as a wrong password
        self._name = name
        self._sender = Sender(app)
        self._wake = wake
        self._reported: str | None = ""

    def accept(self, messages: Iterable[Outgoing]) -> Accepted:
        """Store messages in one commit. Until this returns, the source must not let go of them.

        Raises `Overloaded` at once, with nothing stored, while a recipient is at its `max_pending`.
        """
        accepted = self._sender.append(messages, wait=0)
        self._wake()
        return accepted

    def report(self, problem: str | None) -> None:
        """Tell operators what is wrong with the source, or that nothing is. Cheap if that has not changed."""
        if problem != self._reported:
            self.app.store.workers.report_health(self.worker, self._name, problem)
            if problem:
                log.warning("%s: %s", self._name, problem)
            self._reported = problem


class Source(Protocol):
    """Brings messages in from outside. Every worker runs `serve` on a thread, until `intake.stop` is set."""

    @property
    def name(self) -> str: ...

    def serve(self, intake: Intake) -> None: ...
