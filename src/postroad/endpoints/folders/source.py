"""A folder as a source: each record of each whole file, once and in order.

A message's id comes from its file and its place there, and every reader starts at or before the first
record that is not stored. So a second reading adds nothing, and the lock only saves work and keeps
the files in order.
"""

import errno
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage, Overloaded, StoreError, describe
from postroad.core.limits import storable
from postroad.core.messages.headers import SendHooks
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.sensitive import without_quoted
from postroad.core.messages.topics import check_channel
from postroad.core.messages.types import message_type
from postroad.endpoints.folders import disk
from postroad.endpoints.folders.arrivals import Arrivals, Look, open_plain
from postroad.endpoints.folders.arrived_file import ArrivedFile
from postroad.endpoints.folders.corrected_files import MendedFiles, renumbered
from postroad.endpoints.folders.files import digest_of
from postroad.endpoints.folders.taken_file import TakenFile
from postroad.formats import Settings
from postroad.sending import spool
from postroad.sending.intake import Intake
from postroad.telemetry.logs import log

MAX_CRASHES = 10  # generous, as another thread may be what ends the process
_POLL, _AFTER_TROUBLE = 0.2, 2.0
_DISK_TROUBLE = (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EMFILE, errno.ETIMEDOUT)
_IN_MEMORY = 4 * 1024 * 1024


class _Stopped(Exception):
    pass


class FolderSource:
    """Sends a folder's files as messages of a type, once `bus.add_source` has been given it.

    A type that extends `File` gets each file whole. `settings` are those of `postroad.formats`.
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
        **settings: Any,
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
        # One for each pattern, so that a source that must hold off does not stop its neighbour.
        self._lock = self._reading.with_name(f"lock-{digest_of(pattern)}")

    def serve(self, intake: Intake) -> None:
        arrivals = Arrivals(self.path, self._pattern, self._quiet)
        pause = 0.0
        while not intake.stop.wait(pause):
            try:
                self._read_folder(intake, arrivals)
                problem, pause = arrivals.problem, _POLL
            except _Stopped:
                return
            except (OSError, StoreError) as error:
                intake.is_idle = False
                problem, pause = describe(error), _AFTER_TROUBLE
            _report(intake, problem)

    def _read_folder(self, intake: Intake, arrivals: Arrivals) -> None:
        disk.make_durably(self._reading)
        whole = arrivals.whole()
        has_work = bool(whole or self._left_over(arrivals))
        intake.is_idle = not has_work and not arrivals.is_settling
        if not has_work:
            return
        with disk.locked(self._lock, wait=False) as is_our_turn:
            if not is_our_turn:
                return
            for taken in self._left_over(arrivals):
                self._read_file(intake, taken)
            for look in whole:
                if intake.stop.is_set():
                    return
                if taken_now := self._take(look):
                    self._read_file(intake, taken_now)

    def _left_over(self, arrivals: Arrivals) -> list[TakenFile]:
        return [taken for taken in TakenFile.left_in(self._reading) if arrivals.wants(taken.path.name)]

    def _take(self, look: Look) -> TakenFile | None:
        """Unless it has gone or changed while earlier files were read."""
        path = self.path / look.name
        with suppress(FileNotFoundError):
            if Look.of(look.name, path.lstat()) == look:
                return TakenFile.take(path, self._reading)
        return None

    def _mended(self, intake: Intake) -> MendedFiles:
        notes = self._reading.with_name(f"mended-{digest_of(self._channel, intake.app.name)}")
        return MendedFiles(notes, intake.app.retention)

    def _read_file(self, intake: Intake, taken: TakenFile) -> None:
        name = taken.path.name
        with (
            open(taken.path, "rb", opener=open_plain) as stream,
            tempfile.SpooledTemporaryFile(_IN_MEMORY) as checked,
        ):
            look = Look.of(name, os.fstat(stream.fileno()))
            file = ArrivedFile(stream, name, self._type, self._channel, intake.app.name, self._settings)
            refusal, earlier = _check(file, taken, checked, intake), file.digest
            try:
                if not refusal:
                    earlier = self._mended(intake).earlier_digest(file, checked)
            except InvalidMessage as doubt:
                refusal = str(doubt)
            if refusal:
                refusal = without_quoted(refusal) if self._type.sensitive else refusal
                spool.fill(checked, [file.refused(refusal)])
            if is_unchanged := Look.of(name, os.fstat(stream.fileno())) == look:
                chunks = (renumbered(chunk, file.digest, earlier) for chunk in spool.chunks(checked))
                count = _send(chunks, taken, f"{file.digest}{'!' if refusal else ''}", intake)
                is_unchanged = Look.of(name, os.fstat(stream.fileno())) == look
        if not is_unchanged:
            log.warning("%s: %s was still being written, and is read again later", self.name, name)
            taken.move_to(self.path)
        elif refusal:
            log.error("%s: %s is refused: %s", self.name, name, refusal)
            taken.move_to(self.archive / "refused")
        else:
            log.info("%s: read %d message(s) from %s", self.name, count, name)
            taken.move_to(self.archive)


def _check(file: ArrivedFile, taken: TakenFile, checked: IO[bytes], intake: Intake) -> str | None:
    """Read the file to its end, and return why it is refused, if it is."""

    def until_stopped() -> Iterator[Outgoing]:
        for message in file.messages():
            if intake.stop.is_set():
                raise _Stopped
            yield message

    with taken.counting_crashes() as crashes:
        if crashes >= MAX_CRASHES:
            return f"{crashes} workers in a row died while reading it: split it, or give them more memory"
        try:
            spool.fill(checked, until_stopped())
        except BaseException as error:  # `translate` is the application's code, and may raise anything
            if isinstance(error, _Stopped) or (isinstance(error, OSError) and error.errno in _DISK_TROUBLE):
                raise
            return str(error) if isinstance(error, InvalidMessage) else describe(error)
    return None


def _send(chunks: Iterable[list[Outgoing]], taken: TakenFile, version: str, intake: Intake) -> int:
    count, stored = 0, taken.sent(version)
    for chunk in chunks:
        count += len(chunk)
        if count > stored:
            if intake.app.send_hooks:
                _add_headers(chunk, intake.app.send_hooks)
            _accept(chunk, intake)
            taken.note_sent(version, count)
    return count


def _add_headers(chunk: list[Outgoing], hooks: SendHooks) -> None:
    for message in chunk:
        try:
            hooks.override(message)
        except Exception as error:  # there is no caller to raise it to
            message.invalid = (
                f"an on_send hook raised {type(error).__name__}: fix it, and send the file again"
            )


def _accept(chunk: list[Outgoing], intake: Intake) -> None:
    """Holds off until the store has room and can be reached."""
    pause = 0.0
    while not intake.stop.wait(pause):
        try:
            intake.accept(chunk)
        except (Overloaded, StoreError) as error:
            _report(intake, None if isinstance(error, Overloaded) else describe(error))
            pause = min(max(0.02, pause * 2), 1.0)
        else:
            _report(intake, None)
            return
    raise _Stopped


def _report(intake: Intake, problem: str | None) -> None:
    with suppress(StoreError):
        intake.report(problem and storable(problem))
