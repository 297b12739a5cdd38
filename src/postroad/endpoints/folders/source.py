"""A source that sends each record of each complete file in a folder, once and in order.

A message's id comes from its file and its position there, and every reader starts at or before the first
record that is not stored. So reading a file twice adds nothing. The lock only saves work and keeps the files
in order.
"""

import os
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError
from postroad.endpoints.arrived_file import ArrivedFile, Destination, send_checked
from postroad.endpoints.folders.claimed_file import REFUSED, ClaimedFile, reading_folder
from postroad.endpoints.folders.late_writes import LateWrites
from postroad.endpoints.folders.scanner import FolderScanner
from postroad.endpoints.folders.storage.opening import open_folder
from postroad.endpoints.polling import StoreLock, checked_interval, poll, too_many_crashes
from postroad.formats.records import ReadSettings
from postroad.sending import spool
from postroad.sending.intake import Intake
from postroad.telemetry.logs import log


class FolderSource:
    """Sends the files in a folder as messages, and then archives them. Add it with `bus.add_source`.

    Args:
        path: The folder: a path, `sftp://user@host/path` or `s3://bucket/prefix`. A local one is created
            if it does not exist.
        message: The message type of each record. A type that extends `File` gets each file whole.
        pattern: A glob for the names to read, such as "*.csv". Letter case is ignored.
        to: The channel. By default it is the type's own.
        archive: The folder for files that have been read: a local path, or a URL on the same server as
            `path`. By default it is `archive` inside `path`.
        quiet: How long a file must stay unchanged before it is read. By default it is 2 seconds if the file
            is known to be closed, 0 on S3, and otherwise 30.
        every: The time between two scans. By default it is 0.2 seconds for a path, and 5 for a URL.
        storage_options: For a URL: the options of `asyncssh.connect`, such as `client_keys` and
            `known_hosts`, or those of s3fs, such as `endpoint_url`.
        **settings: The fields of `postroad.formats.Settings`, such as `encoding`.

    Attributes:
        path: The folder, as an absolute path, or as a URL without its password.
        archive: The archive folder, likewise.
        name: The source's name in `postroad status` and the logs.

    Raises:
        DeclarationError: `message` is not a declared type, or the URL or an option is invalid.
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
        every: Duration | None = None,
        storage_options: Mapping[str, Any] | None = None,
        **settings: Unpack[ReadSettings],
    ) -> None:
        folder = self._folder = open_folder(path, storage_options)
        self._archive = open_folder(archive or f"{folder.location}/archive")
        self.path: Path | str = folder.location
        self.archive: Path | str = self._archive.location
        self.name = f"folder {self.path}/{pattern}"
        self._destination = Destination(self.name, message, to, settings)
        if self.archive == self.path or "/" in pattern:
            raise DeclarationError(f"{self.name}: use another folder as archive=, and no slash in pattern=")
        if self._archive.server not in ("", folder.server):
            raise DeclarationError(
                f"{self.name}: archive= is a local path, or a URL with its user and server"
            )
        self._pattern = pattern
        self._quiet = None if quiet is None else seconds("quiet=", quiet, DeclarationError)
        self._every = folder.every if every is None else checked_interval(every)

    def serve(self, intake: Intake) -> None:
        """Read the folder until the worker stops. Each worker calls this on a thread.

        Args:
            intake: The worker's intake for this source.
        """
        scanner, late = FolderScanner(self._folder, self._pattern, self._quiet), LateWrites(self._folder)
        # Each pattern has its own lock, so that backpressure on one source does not block another.
        lock = StoreLock(intake, self.name)
        with closing(self._folder):
            poll(intake, self.name, self._every, partial(self._read_folder, intake, scanner, late, lock))

    def _read_folder(
        self, intake: Intake, scanner: FolderScanner, late: LateWrites, lock: StoreLock
    ) -> str | None:
        lock.release()
        self._folder.make_folder(reading_folder(self._folder))
        for file in late.grown():
            error = (
                f"{file.path} was still being uploaded when it was read. Only its first {file.size:,} bytes "
                f"went in, as {file.messages:,} message(s), and the last may be cut short: correct that one, "
                "drop the remaining records, and have the partner upload under a temporary name"
            )
            intake.accept_with_retry(
                [self._destination.dead_letter(intake.app.name, file.digest, error, None)]
            )
        complete = scanner.complete_files()
        has_work = bool(complete or self._unfinished(scanner))
        intake.is_idle = not has_work and not scanner.is_settling
        if not has_work:
            return scanner.problem
        with self._folder.reader_lock(self._pattern, lock) as may_read:
            for claimed in self._unfinished(scanner) if may_read() else ():
                self._read_file(intake, claimed, late)
            for entry in complete:
                if intake.stop.is_set() or not may_read():
                    break
                try:
                    claimed_now = ClaimedFile.claim(self._folder, entry)
                except PermissionError:
                    scanner.skip(entry, "may not be moved: let the worker's user rename it")
                    continue
                # If the file is gone, a request from a connection that was cut may just have claimed it.
                for claimed in [claimed_now] if claimed_now else self._unfinished(scanner):
                    self._read_file(intake, claimed, late)
        return scanner.problem

    def _unfinished(self, scanner: FolderScanner) -> list[ClaimedFile]:
        return [each for each in ClaimedFile.unfinished_in(self._folder) if scanner.wants(each.name)]

    def _read_file(self, intake: Intake, claimed: ClaimedFile, late: LateWrites) -> None:
        name, before = claimed.name, self._folder.stat(claimed.path)
        if before is None:
            return
        with self._folder.open(claimed.path) as stream, spool.new() as checked:
            file = ArrivedFile(stream, name, self._destination, intake)
            with claimed.counting_crashes() as crashes:
                refusal = too_many_crashes(crashes) or self._destination.check(
                    file.messages(), checked, intake
                )
            if refusal:
                spool.fill(checked, [file.refused(refusal)])
            if is_unchanged := self._folder.is_unchanged(claimed.path, before):
                version = f"{file.digest}{'!' if refusal else ''}"
                save = partial(claimed.save_progress, version)
                sent = send_checked(checked, intake, claimed.sent(version), save)
                is_unchanged = self._folder.is_unchanged(claimed.path, before)
        if not is_unchanged:
            log.warning("%s: %s was still being written, and is read again later", self.name, name)
            claimed.move_to(self._folder)
        elif refusal:
            log.error("%s: %s is refused: %s", self.name, name, refusal)
            claimed.move_to(self._archive, REFUSED)
        else:
            sent.log(self.name, name)
            if archived := claimed.move_to(self._archive):
                late.watch(archived, before.size, file.digest, sent.messages)
