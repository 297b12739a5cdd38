"""A sink that writes each message to a folder, atomically and exactly once.

A file is first written into a receipt: a hidden folder that is named after the message and always holds a
marker file. One rename then both publishes the file and removes it from the receipt. A retry can therefore
tell that the file was published, even if the partner has already collected it.
"""

import io
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Unpack
from urllib.parse import quote

from postroad.core.handlers.functions import Function
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.ids import new_id
from postroad.core.messages.types import message_type
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Inputs
from postroad.core.subscriptions.subscription import Subscription
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.files import File, digest_of
from postroad.endpoints.maintenance import MaintenanceTask
from postroad.handlers import Handlers
from postroad.sending.intake import Intake

# Seconds. A worker that lost its claim may still try to write the file until then.
_RECEIPT_RETENTION = 3600.0
_MAX_NAME = 255
_UNSAFE = re.compile(r'^[.~-]|[/\\%:*?"<>|\x00-\x1f\x7f-\x9f]')


class FolderSink(Handlers):
    """Writes each message of a type to a folder. Add it with `bus.include`.

    A `File` is written under its own name, and any other message as JSON under its id.

    Args:
        path: The folder. It is created if it does not exist.
        message: The message type to write.
        **options: The options of `bus.handler`, such as `concurrency`.

    Attributes:
        path: The folder, as an absolute path.

    Raises:
        DeclarationError: An option is invalid.
        InvalidMessage: `message` is not a declared type.
    """

    def __init__(
        self, path: str | os.PathLike[str], message: type, **options: Unpack[HandlerOptions]
    ) -> None:
        super().__init__()
        self.path = Path(path).absolute()
        checked = Options.of(f"write:{message_type(message).name}", options)
        self._name = checked.name
        self.subscribe(_SinkSubscription(self, Inputs(checked.name, message, checked.on), checked))
        self.add_source(MaintenanceTask(f"receipts of {checked.name}", _RECEIPT_RETENTION, self.sweep))

    def _receipts(self, bus: str) -> Path:
        return self.path / disk.OWN_FOLDER / f"sent-{digest_of(bus)}"

    def _write(self, bus: str, delivery: Delivery, file: File) -> None:
        name = safe_name(file.name)
        receipts = self._receipts(bus)
        disk.make_durably(receipts)
        # A new store numbers its messages from 1 again, so the name also covers the id and the time.
        receipt = receipts / f"{delivery.message}-{digest_of(self._name, delivery.id, delivery.accepted_at)}"
        draft = receipts / f"0-{new_id()}"
        try:
            if not receipt.exists():
                draft.mkdir()
                (draft / "receipt").touch()
                disk.write_durably(draft / "file", io.BytesIO(file.content))
                disk.sync(draft)
            with disk.locked(receipts.parent / "lock", wait=True):
                if not receipt.exists():
                    disk.move_durably(draft, receipt)
                if (receipt / "file").exists():
                    disk.move_durably(receipt / "file", disk.free_path(self.path, name))
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def sweep(self, intake: Intake) -> None:
        """Delete the receipts of finished messages, and drafts left by crashes. Workers do this hourly.

        Args:
            intake: The worker's intake for this maintenance task.
        """
        with suppress(FileNotFoundError), os.scandir(self._receipts(intake.app.name)) as entries:
            for entry in entries:
                number = entry.name.partition("-")[0]
                with suppress(FileNotFoundError):  # Another worker may have deleted it.
                    is_old = number.isdecimal() and entry.stat().st_mtime < time.time() - _RECEIPT_RETENTION
                    if is_old and not intake.app.store.backlog.is_unfinished(int(number)):
                        shutil.rmtree(entry.path)
                if intake.stop.is_set():
                    return


class _SinkSubscription(Subscription):
    pattern = "folder sink"

    def __init__(self, sink: FolderSink, inputs: Inputs, options: Options) -> None:
        def write(work: UnitOfWork) -> None:
            file = work.message
            if not isinstance(file, File):
                file = File(f"{work.delivery.id}.json", work.delivery.body or b"")
            sink._write(work.scope.bus, work.delivery, file)

        super().__init__([Function(write)], inputs, options)

    async def step(self, work: UnitOfWork) -> None:
        await work.run(self.functions[0], work)


def safe_name(name: str) -> str:
    """Percent-encode characters that could escape the folder, hide the file or be invalid on Windows."""
    safe = _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)
    if not 0 < len(safe.encode()) <= _MAX_NAME:
        raise Reject(f"a file's name takes 1 to {_MAX_NAME} bytes, and {quote(name[:60])!r} does not fit")
    return safe
