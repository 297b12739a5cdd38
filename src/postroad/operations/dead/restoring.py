"""Makes discarded letters dead letters again."""

from collections.abc import Iterator

from postroad.operations.access import Access
from postroad.operations.controls.actions import LetterAction
from postroad.operations.dead.selection import BATCH_SIZE, MAX_WITH_ID, REF
from postroad.operations.directory import Directory
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.messages import is_storable
from postroad.stores.admin.access import AdminTransaction
from postroad.stores.admin.dead_letters import DiscardedLetter
from postroad.stores.admin.subscriptions import NO_HANDLER_ID


def named(access: Access, id: str) -> list[DiscardedLetter]:
    with access.reader() as reader:
        if ref := REF.fullmatch(id):
            found = [each for each in reader.dead_letters.discarded([int(ref[1])]) if each.ref == id]
        else:
            found = reader.dead_letters.discarded(
                reader.messages.with_id(id, MAX_WITH_ID) if is_storable(id) else []
            )
    if not found:
        raise NotFound(f"{id} is not a discarded letter: `postroad trace` shows what became of a message")
    if len({each.message for each in found}) > 1:
        raise Refused(
            f"{id} names several discarded letters: give one of {', '.join(each.ref for each in found)}"
        )
    return found


def of_action(access: Access, number: int) -> Iterator[list[DiscardedLetter]]:
    after = 0
    while True:
        with access.reader() as reader:
            if not (parts := reader.actions.parts(number, BATCH_SIZE, after)):
                return
            wanted = {(each.message, each.subscription) for each in parts if each.verb == "discard"}
            found = reader.dead_letters.discarded([each.message or 0 for each in parts])
        yield [each for each in found if (each.message, each.subscription) in wanted]
        after = parts[-1].id


def restore(
    tx: AdminTransaction, directory: Directory, letter: DiscardedLetter, action: LetterAction
) -> bool:
    """Returns False if someone else was first, or a replay has delivered the message again."""
    message, subscription = letter.message, letter.subscription
    if not (stored := tx.messages.summaries([message])):
        return False
    if stored[0].erased_at is not None:
        raise Refused(f"{stored[0].id!r} has been erased, and cannot come back")
    if subscription != NO_HANDLER_ID and subscription not in directory.by_id:
        raise Refused(f"the subscription of {stored[0].id!r} has been removed: send the message anew")
    is_queued = any(each.subscription == subscription for each in tx.queues.deliveries([message]))
    if is_queued or not tx.dead_letters.forget_discard(message, subscription):
        return False
    tx.dead_letters.add(
        message,
        subscription,
        rekeys=directory.rekeys(subscription),
        reason=letter.reason,
        error=letter.error,
        attempts=letter.attempts,
        died_at=tx.now(),
        recipients=letter.recipients,
    )
    action.record(tx, subscription, [message])
    return True
