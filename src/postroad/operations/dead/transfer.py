"""Exports dead letters as JSON Lines. An import edits or restores them, or fills another store."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.operations.access import Access
from postroad.operations.dead.importing import Importer
from postroad.operations.dead.lines import ExportedLetter, export_line, parse_line
from postroad.operations.dead.selection import Scan, Selection
from postroad.operations.errors import Refused
from postroad.operations.reports.messages import MessageView

_IN_MEMORY = 4 * 1024 * 1024
_BATCH_SIZE = 20  # small, because bodies may be large


class Imported(msgspec.Struct):
    """The result of an import.

    Attributes:
        added: Letters that were new to the store, or were restored after a discard.
        edited: Letters whose body changed.
        unchanged: Letters that were already there with the same body.
        finished: Letters that were left alone, because they have been retried or edited since the export.
        problems: A sentence for each line that was refused.
        is_applied: False after a preview or a refusal. The counts then say what the valid lines would do.
        fingerprint: The same for two imports only if each line has the same effect.
    """

    added: int = 0
    edited: int = 0
    unchanged: int = 0
    finished: int = 0
    problems: list[str] = []
    is_applied: bool = False
    fingerprint: str = ""


class Transfer:
    """Exports and imports dead letters."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def export(self, selection: Selection, reveal: bool = False) -> Iterator[ExportedLetter]:
        """Read dead letters with their messages. The export is recorded in the audit log.

        Args:
            selection: Which letters.
            reveal: Include the values of sensitive fields, which an import into another store needs.

        Returns:
            The letters, oldest first.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous.
        """
        scan = Scan(self._access, selection)
        with self._access.transaction() as tx:
            detail = f"{selection.described()}{', with sensitive fields' if reveal else ''}"
            tx.actions.add(self._access.operator, "export", detail)
        letters = chain.from_iterable(scan.batches())
        while batch := list(islice(letters, _BATCH_SIZE)):
            with self._access.reader() as reader:
                view = MessageView(reader)
                exported = [
                    export_line(view, letter, message, reveal)
                    for letter in batch
                    if (message := reader.messages.get(letter.message)) and message.erased_at is None
                ]
            yield from exported

    def import_lines(
        self, lines: Iterable[bytes], preview: bool = False, only_if: str | None = None
    ) -> Imported:
        """Add, restore or edit dead letters from an export, in one transaction: all of them or none.

        Importing the same lines again changes nothing.

        Args:
            lines: The lines of an export. The letters stay dead until they are retried.
            preview: Only report what the import would do.
            only_if: A preview's `fingerprint`. If the import would now do anything else, it changes nothing.

        Returns:
            What became of the lines, or would have. If there are any `problems`, nothing was changed.

        Raises:
            NotFound: Another operator acted on a letter while it was being edited.
        """
        report, digest = Imported(), hashlib.sha256()
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as copy:
            for text in lines:  # A slow pipe must not keep the transaction open.
                copy.write(text.rstrip(b"\r\n") + b"\n")
            copy.seek(0)
            with suppress(_RollBack), self._access.transaction() as tx:
                tx.erasure.keep_out()
                importer = Importer(tx, self._access.operator)
                for number, text in enumerate(copy, 1):
                    try:
                        if text.strip():
                            outcome = importer.apply(parse_line(text))
                            setattr(report, outcome, getattr(report, outcome) + 1)
                            digest.update(f"{number} {outcome} {importer.restored}\n".encode())
                    except (InvalidMessage, Refused) as error:
                        report.problems.append(f"line {number}: {error}")
                report.fingerprint = digest.hexdigest()[:16]
                if preview or report.problems or only_if not in (None, report.fingerprint):
                    raise _RollBack
                report.is_applied = True
        return report


class _RollBack(Exception):
    pass
