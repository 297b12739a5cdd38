"""A sink that writes each message to a folder, atomically and exactly once.

Each file has a receipt: a hidden folder that is named after the message, and by which a retry can tell
that the file was published. `Folder.publish_once` has the steps.
"""

import math
import os
import re
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import quote

from postroad.core.errors import describe
from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.types import message_type
from postroad.core.runs.signals import Reject, Snooze
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Inputs
from postroad.core.subscriptions.subscription import Subscription
from postroad.endpoints.files import File, digest_of
from postroad.endpoints.folders.storage.opening import open_folder
from postroad.endpoints.polling import poll
from postroad.endpoints.servers import ServerUnavailable
from postroad.handlers import Handlers
from postroad.sending.intake import Intake

# Seconds. A worker that lost its claim may still try to write the file until then.
_RECEIPT_RETENTION = 3600.0
_RETRY_DELAY = 3.0  # seconds, while the server is unavailable
_MAX_NAME = 255
_UNSAFE = re.compile(r'^[.~-]|[/\\%:*?"<>|\x00-\x1f\x7f-\x9f]')


class FolderSink(Handlers):
    """Writes each message of a type to a folder. Add it with `bus.include`.

    A `File` is written under its own name, and any other message as JSON under its id. While a server is
    down or refuses the login, messages wait and spend no attempt. A test harness writes to no server.

    Args:
        path: The folder: a path, `sftp://user@host/path` or `s3://bucket/prefix`. A local one is created
            if it does not exist.
        message: The message type to write.
        storage_options: As for `FolderSource`.
        **options: The options of `bus.handler`, such as `concurrency`.

    Attributes:
        path: The folder, as an absolute path, or as a URL without its password.

    Raises:
        DeclarationError: The URL or an option is invalid.
        InvalidMessage: `message` is not a declared type.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        message: type,
        *,
        storage_options: Mapping[str, Any] | None = None,
        **options: Unpack[HandlerOptions],
    ) -> None:
        super().__init__()
        self._folder = open_folder(path, storage_options)
        self.path: Path | str = self._folder.location
        checked = Options.of(f"write:{message_type(message).name}", options)
        self._name = checked.name
        self._failure: tuple[float, ServerUnavailable] | None = None  # of the latest write, with its time
        self.subscribe(_SinkSubscription(self, Inputs(checked.name, message, checked.on), checked))
        self.add_source(_SinkMonitor(self))

    def _receipts(self, bus: str) -> str:
        return f"{self._folder.own}/sent-{digest_of(bus)}"

    def _write(self, bus: str, delivery: Delivery, name: str, content: bytes) -> None:
        # A new store numbers its messages from 1 again, so the name also covers the id and the time.
        receipt = f"{delivery.message}-{digest_of(self._name, delivery.id, delivery.accepted_at)}"
        try:
            self._folder.publish_once(f"{self._receipts(bus)}/{receipt}", name, content)
        except (ServerUnavailable, PermissionError) as error:
            if not self._folder.server:
                raise
            outage = error if isinstance(error, ServerUnavailable) else ServerUnavailable(str(error))
            self._failure = time.monotonic(), outage
            raise Snooze(_RETRY_DELAY) from None
        self._failure = None

    def sweep(self, intake: Intake) -> None:
        """Delete the receipts of finished messages, and what crashes have left. Workers do this hourly.

        Args:
            intake: The worker's intake for this maintenance task.
        """
        receipts = self._receipts(intake.app.name)
        for entry in self._folder.entries(receipts):
            if intake.stop.is_set():
                return
            number, path = entry.name.partition("-")[0], f"{receipts}/{entry.name}"
            if number.isdecimal() and not intake.app.store.backlog.is_unfinished(int(number)):
                # S3 has no times for folders.
                modified = entry.modified or max(
                    (each.modified for each in self._folder.entries(path)), default=0
                )
                if modified < time.time() - _RECEIPT_RETENTION:
                    self._folder.remove_folder(path)


class _SinkMonitor:
    """Sweeps, and shows a server's outage in `status`. It is a source only so that it gets a thread."""

    def __init__(self, sink: FolderSink) -> None:
        self.name = f"folder {sink.path} of {sink._name}"
        self._sink = sink

    def serve(self, intake: Intake) -> None:
        sink, swept_at, problem = self._sink, -math.inf, None

        def check() -> str | None:
            nonlocal swept_at, problem
            # Only a recent failure counts, since the message's retries may have moved to another worker.
            if (failure := sink._failure) and time.monotonic() - failure[0] < 3 * _RETRY_DELAY:
                raise failure[1].with_traceback(None)
            if failure or time.monotonic() - swept_at > _RECEIPT_RETENTION:
                try:
                    sink.sweep(intake)
                    problem = sink._failure = None
                except ServerUnavailable:
                    raise
                except OSError as error:
                    problem = f"cleanup failed: {describe(error)}"
                swept_at = time.monotonic()
            intake.is_idle = True
            return problem

        with closing(sink._folder):
            poll(intake, self.name, 0.5, check)


class _SinkSubscription(Subscription):
    pattern = "folder sink"

    def __init__(self, sink: FolderSink, inputs: Inputs, options: Options, writes: bool = True) -> None:
        def write(work: UnitOfWork) -> None:
            file = work.message
            if not isinstance(file, File):
                file = File(f"{work.delivery.id}.json", work.delivery.body or b"")
            name = safe_name(file.name)
            if writes:
                sink._write(work.scope.bus, work.delivery, name, file.content)

        super().__init__([Function(write)], inputs, options)
        self._sink = sink

    def for_harness(self) -> Subscription:
        if not self._sink._folder.server:
            return self
        return _SinkSubscription(self._sink, self.inputs, self.options, writes=False)

    async def step(self, work: UnitOfWork) -> None:
        await work.run(self.functions[0], work)
        work.answer()


def safe_name(name: str) -> str:
    """Percent-encode characters that could escape the folder, hide the file or be invalid on Windows."""
    safe = _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)
    if not 0 < len(safe.encode()) <= _MAX_NAME:
        raise Reject(f"a file's name takes 1 to {_MAX_NAME} bytes, and {quote(name[:60])!r} does not fit")
    return safe
