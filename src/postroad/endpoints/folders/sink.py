"""A folder as a sink: each message's file appears whole, and once.

A file is first written into a receipt, a hidden folder that is named after the message and is never
empty. One rename then both shows the file and empties the receipt of it, so a later run can tell that
the file went out, even if the partner has taken it away.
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
from postroad.core.handlers.inputs import Inputs
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.handlers.subscription import Subscription
from postroad.core.messages.ids import new_id
from postroad.core.messages.types import message_type
from postroad.core.runs.delivery import Delivery
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.files import File, digest_of
from postroad.endpoints.maintenance import Chore
from postroad.handlers import Handlers
from postroad.sending.intake import Intake

RECEIPT_LIFE = 3600.0  # at least: a worker that lost its claim may still be on its way
_MAX_NAME = 255
_UNSAFE = re.compile(r'^[.~-]|[/\\%:*?"<>|\x00-\x1f\x7f-\x9f]')


class FolderSink(Handlers):
    """Writes each message of a type to a folder, once `bus.include` has been given it.

    A `File` goes under its own name, and any other message as JSON under its id.
    """

    def __init__(
        self, path: str | os.PathLike[str], message: type, **options: Unpack[HandlerOptions]
    ) -> None:
        super().__init__()
        self.path = Path(path).absolute()
        checked = Options.of(f"write:{message_type(message).name}", options)
        self._name = checked.name
        self.subscribe(_Writing(self, Inputs(checked.name, message, checked.on), checked))
        self.add_source(Chore(f"receipts of {checked.name}", RECEIPT_LIFE, self.sweep))

    def _receipts(self, bus: str) -> Path:
        return self.path / disk.OWN_FOLDER / f"sent-{digest_of(bus)}"

    def write(self, bus: str, delivery: Delivery, file: File) -> None:
        name = safe_name(file.name)
        receipts = self._receipts(bus)
        disk.make_durably(receipts)
        # A new store counts its messages from 1 again, hence the id and the time.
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
        """Delete the receipts of messages that can never run again, and the drafts that crashes left."""
        with suppress(FileNotFoundError), os.scandir(self._receipts(intake.app.name)) as entries:
            for entry in entries:
                number = entry.name.partition("-")[0]
                with suppress(FileNotFoundError):  # every worker sweeps
                    is_old = number.isdecimal() and entry.stat().st_mtime < time.time() - RECEIPT_LIFE
                    if is_old and not intake.app.store.backlog.is_unfinished(int(number)):
                        shutil.rmtree(entry.path)
                if intake.stop.is_set():
                    return


class _Writing(Subscription):
    pattern = "folder sink"

    def __init__(self, sink: FolderSink, inputs: Inputs, options: Options) -> None:
        def write(work: UnitOfWork) -> None:
            file = work.message
            if not isinstance(file, File):
                file = File(f"{work.delivery.id}.json", work.delivery.body or b"")
            sink.write(work.scope.bus, work.delivery, file)

        super().__init__([Function(write)], inputs, options)

    async def step(self, work: UnitOfWork) -> None:
        await work.run(self.functions[0], work)


def safe_name(name: str) -> str:
    """Percent-encode whatever could leave the folder, hide the file or trouble a partner's system."""
    safe = _UNSAFE.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)
    if not 0 < len(safe.encode()) <= _MAX_NAME:
        raise Reject(f"a file's name takes 1 to {_MAX_NAME} bytes, and {quote(name[:60])!r} does not fit")
    return safe
