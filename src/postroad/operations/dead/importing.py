"""Applies one line of an export to a store."""

from typing import Literal

from postroad.core import limits
from postroad.core.messages.outgoing import Outgoing
from postroad.core.messages.sensitive import masked
from postroad.core.serialization.canonical import same_content
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead import restoring
from postroad.operations.dead.editing import Editor
from postroad.operations.dead.lines import ExportedLetter, origin_of
from postroad.operations.dead.selection import REF
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.masking import Masks
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.messages import StoredMessage, original_scope

# An edit changes the body, and whatever follows from it. The rest of a line must stay as it was.
_ENVELOPE = (
    "id",
    "channel",
    "type",
    "kind",
    "source",
    "version",
    "key",
    "tenant",
    "priority",
    "correlation_id",
)


class Importer:
    def __init__(self, tx: AdminTransaction, operator: str) -> None:
        self._tx = tx
        self._editor = Editor(tx)
        self._masks = Masks(tx)
        self.restored = 0
        self._actions = {
            verb: LetterAction(operator, verb, "from a file") for verb in ("import", "restore", "edit")
        }

    def apply(self, line: ExportedLetter) -> Literal["added", "edited", "unchanged", "finished"]:
        """After an error the transaction must be rolled back."""
        try:
            [subscription] = self._editor.directory.ids(line.subscription)
        except NotFound as error:
            raise Refused(str(error)) from None
        tx, body = self._tx, bytes(line.body) or line.body_base64
        if (number := self._find(line, subscription)) is None:
            self._add(line, tx.messages.add(_message(line, body)), subscription)
            return "added"

        stored = edited = self._editor.message(number)
        is_new = self._bring_back(line, number, subscription)
        self.restored += is_new
        letters = [
            each for each in tx.dead_letters.of_messages([number]) if each.subscription == subscription
        ]
        if not letters:
            return "added" if is_new else "finished"  # A filter's letter is restored to its own subscription.
        is_same = (line.masked and body is None) or same_content(
            body and self._editor.unmasked(body, stored), stored.body
        )
        if not is_same:
            ref = REF.match(self._editor.edit(letters[0], body or b"", self._actions["edit"]).ref)
            edited = self._editor.message(int(ref[1]) if ref else number)
        self._check_envelope(line, stored, edited)
        return "edited" if not is_same else "added" if is_new else "unchanged"

    def _find(self, line: ExportedLetter, subscription: int) -> int | None:
        """The number of the line's message, if the log has it."""
        log = self._tx.messages
        ref = REF.match(line.origin or "")
        if ref and (stored := log.get(int(ref[1]))) and origin_of(stored, int(ref[2])) == line.origin:
            if int(ref[2]) != subscription:
                raise Refused("its subscription was changed, and an import changes only bodies: undo that")
            return stored.number
        return log.with_identity(line.id, line.channel, line.scope) or log.with_identity(
            line.id, line.channel, original_scope(line.scope)
        )

    def _bring_back(self, line: ExportedLetter, number: int, subscription: int) -> bool:
        """A message in the log may have been handled. It is added again only if the store shows otherwise."""
        tx = self._tx
        filters = {each.subscription: each.via for each in tx.subscriptions.detours()}
        for letter in tx.dead_letters.discarded([number]):
            if subscription in (letter.subscription, filters.get(letter.subscription)):
                return restoring.restore(tx, self._editor.directory, letter, self._actions["restore"])
        # An earlier line may have imported the same event for another subscription.
        history = tx.actions.on_messages([number])
        if (
            not history
            or history[0].verb != "import"
            or any(each.subscription == subscription for each in history)
        ):
            return False
        self._add(line, number, subscription)
        return True

    def _check_envelope(self, line: ExportedLetter, stored: StoredMessage, edited: StoredMessage) -> None:
        changed = [
            name
            for name in _ENVELOPE
            if getattr(line, name) not in (getattr(stored, name), getattr(edited, name))
        ]
        if line.headers not in (
            stored.headers,
            masked(stored.headers, self._masks.names(stored.type, stored.channel)),
        ):
            changed.append("headers")
        if changed:
            raise Refused(
                f"its {' and '.join(changed)} cannot be changed, except through the fields of its body: "
                "undo that, or discard the letter and send a new message"
            )

    def _add(self, line: ExportedLetter, number: int, subscription: int) -> None:
        self._tx.dead_letters.add(
            number,
            subscription,
            rekeys=self._editor.directory.rekeys(subscription),
            reason=line.reason,
            error=line.error,
            attempts=line.attempts,
            died_at=line.died_at.timestamp(),
        )
        self._actions["import"].record(self._tx, subscription, [number])


def _message(line: ExportedLetter, body: bytes | None) -> Outgoing:
    if line.masked:
        raise Refused(
            "its sensitive fields are masked, and this store lacks the original: export with --reveal"
        )
    limits.check_size(body or b"")
    return Outgoing(
        id=line.id,
        channel=line.channel,
        type=line.type,
        kind=line.kind,
        source=line.source,
        scope=original_scope(line.scope),
        key=line.key,
        tenant=line.tenant,
        priority=line.priority,
        version=line.version,
        body=body,
        content_type=line.content_type,
        headers=limits.encode_headers(line.headers) if line.headers else None,
        correlation_id=line.correlation_id,
        causation_id=line.causation_id,
    )
