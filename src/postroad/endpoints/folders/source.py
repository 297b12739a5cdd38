"""A source that sends each record of each complete file in a folder, once and in order.

A message's id comes from its file and its position there, and every reader starts at or before the first
record that is not stored. So reading a file twice adds nothing. The lock only saves work and keeps the files
in order.
"""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Unpack

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage, StoreError, describe
from postroad.core.messages.headers import SendHooks
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.sensitive import without_quoted
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import message_type
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.arrived_file import ArrivedFile
from postroad.endpoints.folders.claimed_file import ClaimedFile
from postroad.endpoints.folders.corrected_files import CorrectedFiles, renumbered
from postroad.endpoints.folders.files import digest_of
from postroad.endpoints.folders.scanner import FileState, FolderScanner, open_no_follow
from postroad.formats.records import ReadSettings, Settings
from postroad.sending import spool
from postroad.sending.intake import Intake, WorkerStopping
from postroad.telemetry.logs import log

MAX_CRASHES = 10  # Generous, because the crashes may come from another thread.
_POLL, _AFTER_ERROR = 0.2, 2.0  # Seconds between scans.
_DISK_ERRORS = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EMFILE, errno.ETIMEDOUT)
_IN_MEMORY = 4 * 1024 * 1024


class FolderSource:
    """Sends the files in a folder as messages, and then archives them. Add it with `bus.add_source`.

    Args:
        path: The folder. It is created if it does not exist.
        message: The message type of each record. A type that extends `File` gets each file whole.
        pattern: A glob for the names to read, such as "*.csv". Letter case is ignored.
        to: The channel. By default it is the type's own.
        archive: The folder for files that have been read. By default it is `archive` inside `path`.
        quiet: How long a file must stay unchanged before it is read. By default it is 2 seconds if the file
            is known to be closed, and otherwise 30.
        **settings: The fields of `postroad.formats.Settings`, such as `encoding`.

    Attributes:
        path: The folder, as an absolute path.
        archive: The archive folder, as an absolute path.
        name: The source's name in `postroad status` and the logs.

    Raises:
        DeclarationError: `message` is not a declared type, or an option is invalid.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        message: type,
        *,
        pattern: str = "*",
        to: str | None = None,
        archive: str | os.PathLike[str] | None = None,
        quiet: Duration | None = None,
        **settings: Unpack[ReadSettings],
    ) -> None:
        self.path = Path(os.path.abspath(path))
        self.archive = Path(os.path.abspath(archive or self.path / "archive"))
        self.name = f"folder {self.path / pattern}"
        try:
            self._type = message_type(message)
            self._channel = check_channel(to or self._type.name)
            Settings(**settings)
        except (InvalidMessage, TypeError) as error:
            raise DeclarationError(f"{self.name}: {error}") from None
        if self.archive == self.path or "/" in pattern:
            raise DeclarationError(f"{self.name}: use another folder as archive=, and no slash in pattern=")
        self._settings = settings
        self._pattern = pattern
        self._quiet = None if quiet is None else seconds("quiet=", quiet, DeclarationError)
        self._reading = self.path / disk.OWN_FOLDER / "reading"
        # Each pattern has its own lock, so that backpressure on one source does not block another.
        self._lock = self._reading.with_name(f"lock-{digest_of(pattern)}")

    def serve(self, intake: Intake) -> None:
        """Read the folder until the worker stops. Each worker calls this on a thread.

        Args:
            intake: The worker's intake for this source.
        """
        scanner = FolderScanner(self.path, self._pattern, self._quiet)
        pause = 0.0
        while not intake.stop.wait(pause):
            try:
                self._read_folder(intake, scanner)
                problem, pause = scanner.problem, _POLL
            except WorkerStopping:
                return
            except (OSError, StoreError) as error:
                intake.is_idle = False
                problem, pause = describe(error), _AFTER_ERROR
            intake.set_problem(problem)

    def _read_folder(self, intake: Intake, scanner: FolderScanner) -> None:
        disk.make_durably(self._reading)
        complete = scanner.complete_files()
        has_work = bool(complete or self._unfinished(scanner))
        intake.is_idle = not has_work and not scanner.is_settling
        if not has_work:
            return
        with disk.locked(self._lock, wait=False) as has_lock:
            if not has_lock:
                return
            for claimed in self._unfinished(scanner):
                self._read_file(intake, claimed)
            for state in complete:
                if intake.stop.is_set():
                    return
                if claimed_now := self._claim(state):
                    self._read_file(intake, claimed_now)

    def _unfinished(self, scanner: FolderScanner) -> list[ClaimedFile]:
        return [
            claimed
            for claimed in ClaimedFile.unfinished_in(self._reading)
            if scanner.wants(claimed.path.name)
        ]

    def _claim(self, state: FileState) -> ClaimedFile | None:
        """Claim the file, unless it was removed or changed while earlier files were read."""
        path = self.path / state.name
        with suppress(FileNotFoundError):
            if FileState.of(state.name, path.lstat()) == state:
                return ClaimedFile.claim(path, self._reading)
        return None

    def _corrected_files(self, intake: Intake) -> CorrectedFiles:
        folder = self._reading.with_name(f"mended-{digest_of(self._channel, intake.app.name)}")
        return CorrectedFiles(folder, intake.app.retention)

    def _read_file(self, intake: Intake, claimed: ClaimedFile) -> None:
        name = claimed.path.name
        with (
            open(claimed.path, "rb", opener=open_no_follow) as stream,
            tempfile.SpooledTemporaryFile(_IN_MEMORY) as checked,
        ):
            state = FileState.of(name, os.fstat(stream.fileno()))
            file = ArrivedFile(stream, name, self._type, self._channel, intake.app.name, self._settings)
            refusal, earlier = _check(file, claimed, checked, intake), file.digest
            try:
                if not refusal:
                    earlier = self._corrected_files(intake).earlier_digest(file, checked)
            except InvalidMessage as error:
                refusal = str(error)
            if refusal:
                refusal = without_quoted(refusal) if self._type.sensitive else refusal
                spool.fill(checked, [file.refused(refusal)])
            if is_unchanged := FileState.of(name, os.fstat(stream.fileno())) == state:
                chunks = (renumbered(chunk, file.digest, earlier) for chunk in spool.chunks(checked))
                count = _send(chunks, claimed, f"{file.digest}{'!' if refusal else ''}", intake)
                is_unchanged = FileState.of(name, os.fstat(stream.fileno())) == state
        if not is_unchanged:
            log.warning("%s: %s was still being written, and is read again later", self.name, name)
            claimed.move_to(self.path)
        elif refusal:
            log.error("%s: %s is refused: %s", self.name, name, refusal)
            claimed.move_to(self.archive / "refused")
        else:
            log.info("%s: read %d message(s) from %s", self.name, count, name)
            claimed.move_to(self.archive)


def _check(file: ArrivedFile, claimed: ClaimedFile, checked: IO[bytes], intake: Intake) -> str | None:
    """Spool the file's messages to `checked`. Return the reason if the file is refused."""

    def until_stopped() -> Iterator[Outgoing]:
        for message in file.messages():
            if intake.stop.is_set():
                raise WorkerStopping
            yield message

    with claimed.counting_crashes() as crashes:
        if crashes >= MAX_CRASHES:
            return f"{crashes} workers in a row died while reading it: split it, or give them more memory"
        try:
            spool.fill(checked, until_stopped())
        except BaseException as error:  # `translate` is user code, and may raise anything.
            if isinstance(error, WorkerStopping) or (
                isinstance(error, OSError) and error.errno in _DISK_ERRORS
            ):
                raise
            return str(error) if isinstance(error, InvalidMessage) else describe(error)
    return None


def _send(chunks: Iterable[list[Outgoing]], claimed: ClaimedFile, version: str, intake: Intake) -> int:
    count, stored = 0, claimed.sent(version)
    for chunk in chunks:
        count += len(chunk)
        if count > stored:
            if intake.stop.is_set():
                raise WorkerStopping
            if intake.app.send_hooks:
                _add_headers(chunk, intake.app.send_hooks)
            intake.set_problem(None)
            intake.accept_with_retry(chunk)
            claimed.save_progress(version, count)
    return count


def _add_headers(chunk: list[Outgoing], hooks: SendHooks) -> None:
    for message in chunk:
        try:
            hooks.override(message)
        except Exception as error:  # There is no caller to raise to, so the message becomes a dead letter.
            message.invalid = (
                f"an on_send hook raised {type(error).__name__}: fix it, and send the file again"
            )
