"""Reads dead letters: as a list, grouped by cause, and one by one."""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

import msgspec

from postroad.core.messages.alerts import dead_letter_ref
from postroad.operations.access import Access
from postroad.operations.controls.actions import Action, describe_action
from postroad.operations.dead.preview import Preview, read_preview
from postroad.operations.dead.selection import BATCH_SIZE, REF, Scan, Selection, cause_of, group_of
from postroad.operations.errors import NotFound, Refused
from postroad.operations.reports.counting import STUCK_LIMIT, UNFINISHED_LIMIT, Budget
from postroad.operations.reports.history import Failure, failures
from postroad.operations.reports.masking import Body
from postroad.operations.reports.messages import Content, Message, MessageView
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.dead_letters import StoredLetter

_FOLLOWERS_SHOWN = 20
_MAX_GROUPS = 200
_ALL = Selection()


class DeadLetter(msgspec.Struct):
    """A message that one subscription has given up on.

    Attributes:
        id: The message's id.
        subscription: The subscription's name.
        reason: Why it died, such as `failed` or `invalid`.
        error: The last error, with sensitive values masked.
        attempts: How many attempts failed.
        ref: Identifies exactly this letter, whereas several letters may share an id.
        bus: The subscription's bus.
        channel: The message's channel.
        key: The key that it is ordered by.
        died_at: When it became a dead letter.
        holds: Whether it blocks the later messages of its key.
        group: The id of its group of letters with the same cause.
    """

    id: str
    subscription: str
    reason: str
    error: str
    attempts: int
    ref: str
    bus: str
    channel: str
    key: str | None
    died_at: datetime
    holds: bool
    group: str


class Page(msgspec.Struct):
    """A page of dead letters.

    Attributes:
        letters: The letters, newest first.
        next: The `after` for the next page, or None on the last. With a narrow selection, even a short or
            empty page may have a next one.
    """

    letters: list[DeadLetter]
    next: str | None


class Group(msgspec.Struct):
    """The dead letters of one subscription that have the same reason and a similar error.

    Attributes:
        id: Selects these letters as `Selection(group=id)`.
        subscription: The subscription's name.
        bus: The subscription's bus.
        reason: Why the letters died.
        cause: The first line of their error, without its ids and amounts.
        count: How many letters there are.
        held: How many messages the letters block.
        first_at: When the first died.
        last_at: When the last died.
        example: The newest letter.
        at_least: Which of `count` and `held` stopped at their limit.
    """

    id: str
    subscription: str
    bus: str
    reason: str
    cause: str
    count: int
    held: int
    first_at: datetime
    last_at: datetime
    example: DeadLetter
    at_least: list[str]


class Detail(DeadLetter):
    """A `DeadLetter` with its content and history.

    Attributes:
        message: The message.
        content: Its body and headers.
        failures: The failed attempts, including those before a retry or an edit.
        held: How many messages it blocks.
        held_is_at_least: Whether `held` stopped at its limit.
        followers: The first of the messages that it blocks.
        actions: What operators have done to it, oldest first.
        original: The body before the first edit, or None if it was never edited.
    """

    message: Message
    content: Content
    failures: list[Failure]
    held: int
    held_is_at_least: bool
    followers: list[Message]
    actions: list[Action]
    original: Body | None


class DeadLetters:
    """Lists and shows dead letters."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def each(self, selection: Selection = _ALL) -> Iterator[DeadLetter]:
        """Iterate over dead letters, however many there are.

        Args:
            selection: Which letters. The default is all.

        Returns:
            The letters, oldest first.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous.
        """
        for batch in Scan(self._access, selection).batches():
            yield from self._describe(batch)

    def page(self, selection: Selection = _ALL, after: str | None = None, limit: int = 50) -> Page:
        """Read one page of dead letters, at a bounded cost.

        Args:
            selection: Which letters. The default is all.
            after: The `next` of the previous page.
            limit: The most letters on the page. A selection with `ids` always fits on one page.

        Returns:
            The page, newest first.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous, or `after` is malformed.
        """
        if selection.ids:
            return Page(list(self.each(selection))[::-1], None)
        scan, found = Scan(self._access, selection), list[StoredLetter]()
        candidates = scan.candidates(newest_first=True, after=_parse_cursor(after), first_size=limit + 1)
        scanned, size = 0, limit + 1
        while len(found) <= limit and (batch := list(islice(candidates, size))):
            found += scan.matching(batch)
            scanned, size = scanned + size, BATCH_SIZE
            if scanned >= STUCK_LIMIT and len(found) <= limit:
                return Page(self._describe(found), _cursor(batch[-1]))
        return Page(self._describe(found[:limit]), _cursor(found[limit - 1]) if len(found) > limit else None)

    def _describe(self, letters: list[StoredLetter]) -> list[DeadLetter]:
        with self._access.reader() as reader:
            return _letters(MessageView(reader), letters)

    def preview(self, selection: Selection) -> Preview:
        """Count the letters of a selection, however many there are, before acting on them.

        Args:
            selection: Which letters.

        Returns:
            Their number and causes.

        Raises:
            NotFound: The selection names something that does not exist.
            Refused: The selection is invalid or ambiguous.
        """
        return read_preview(self._access, selection)

    def latest(self, ref: str) -> str:
        """Follow a letter through its edits.

        Args:
            ref: The letter's ref at any time.

        Returns:
            The ref of its newest version, which may no longer be dead.
        """
        if not (found := REF.fullmatch(ref)):
            return ref
        message, subscription = int(found[1]), int(found[2])
        with self._access.reader() as reader:
            while edit := reader.actions.edit_of(message, subscription):
                message = edit
        return dead_letter_ref(message, subscription)

    def groups(self, subscription: str | None = None, depth: int = 1) -> list[Group]:
        """Group dead letters by cause. If there are too many, only the newest of each reason are read.

        Args:
            subscription: Only this subscription's letters.
            depth: Multiplies the limits on letters read and groups returned.

        Returns:
            The groups, largest first.

        Raises:
            NotFound: There is no such subscription.
            Refused: Several buses have that name.
        """
        with self._access.reader() as reader:
            view, budget = MessageView(reader), Budget(STUCK_LIMIT * depth)
            found: list[tuple[list[StoredLetter], bool]] = []
            for id in view.directory.ids(subscription):
                for reason in reader.dead_letters.reasons(id):
                    letters = reader.dead_letters.page(id, reason, budget.limit, newest_first=True)
                    is_cut = budget.spend(len(letters))
                    by_cause: dict[str, list[StoredLetter]] = {}
                    for letter in view.masks.letters(letters):
                        by_cause.setdefault(cause_of(letter.error), []).append(letter)
                    found += ((members, is_cut) for members in by_cause.values())
            found.sort(key=lambda group: -len(group[0]))
            return _groups(view, found[: _MAX_GROUPS * depth], Budget(STUCK_LIMIT * depth))

    def show(self, id: str, subscription: str | None = None) -> Detail:
        """Read one dead letter in full.

        Args:
            id: The message's id, or the letter's `ref`.
            subscription: Says which letter is meant, if the message is dead in several subscriptions.

        Returns:
            The letter with its content, its history and the messages that it blocks.

        Raises:
            NotFound: There is no such dead letter or subscription.
            Refused: Several dead letters match.
        """
        letter = Scan(self._access, Selection(ids=(id,), subscription=subscription)).one()
        with self._access.reader() as reader:
            view = MessageView(reader)
            versions, actions = _edit_history(view, letter)
            original, current = versions[min(versions)], versions[max(versions)]
            held, followers = 0, []
            if letter.holds:
                held = reader.queues.count_held(letter.subscription, letter.key, UNFINISHED_LIMIT)
                followers = reader.queues.held(letter.subscription, letter.key, _FOLLOWERS_SHOWN)
            return Detail(
                **msgspec.structs.asdict(_letter(view, letter, current)),
                message=current,
                content=view.content(current),
                failures=failures(view, versions, letter.subscription),
                held=held,
                held_is_at_least=held >= UNFINISHED_LIMIT,
                followers=list(view.messages(followers).values()),
                actions=actions,
                original=view.content(original).body if len(versions) > 1 else None,
            )


def _cursor(letter: StoredLetter) -> str:
    return f"{letter.position}.{letter.tiebreak}.{letter.subscription}"


def _parse_cursor(after: str | None) -> tuple[int, ...] | None:
    if after is None:
        return None
    if not re.fullmatch(r"\d{1,18}\.\d{1,18}\.\d{1,9}", after):
        raise Refused("`after` takes the `next` of the page before")
    return tuple(map(int, after.split(".")))


def _letter(view: MessageView, letter: StoredLetter, message: Message) -> DeadLetter:
    letter = msgspec.structs.replace(letter, error=view.error(letter.error, message))
    return DeadLetter(
        id=message.id,
        subscription=view.directory.name(letter.subscription),
        reason=letter.reason,
        error=letter.error,
        attempts=letter.attempts,
        ref=letter.ref,
        bus=view.directory.bus(letter.subscription),
        channel=message.channel,
        key=letter.key or message.key,
        died_at=to_datetime(letter.died_at),
        holds=letter.holds,
        group=group_of(letter),
    )


def _letters(view: MessageView, letters: list[StoredLetter]) -> list[DeadLetter]:
    messages = view.messages(each.message for each in letters)
    return [_letter(view, each, messages[each.message]) for each in letters if each.message in messages]


def _groups(view: MessageView, found: list[tuple[list[StoredLetter], bool]], budget: Budget) -> list[Group]:
    """`found` has each group's letters, and whether reading them stopped at the limit."""
    examples = {letter.ref: letter for letter in _letters(view, [members[0] for members, _ in found])}
    held: dict[int, tuple[dict[str, int], bool]] = {}
    for id in sorted({members[0].subscription for members, _ in found}):
        by_key = view.reader.queues.count_held_by_key(id, budget.limit)
        held[id] = by_key, budget.spend(sum(by_key.values()))
    groups = []
    for members, is_cut in found:
        if example := examples.get(members[0].ref):
            by_key, is_held_cut = held[members[0].subscription]
            group = Group(
                id=example.group,
                subscription=example.subscription,
                bus=example.bus,
                reason=example.reason,
                cause=cause_of(example.error),
                count=len(members),
                held=sum(by_key.get(key or "", 0) for key in {each.key for each in members if each.holds}),
                first_at=to_datetime(min(each.died_at for each in members)),
                last_at=to_datetime(max(each.died_at for each in members)),
                example=example,
                at_least=["count", "held"] if is_cut else ["held"] if is_held_cut else [],
            )
            groups.append(group)
    return groups


def _edit_history(view: MessageView, letter: StoredLetter) -> tuple[dict[int, Message], list[Action]]:
    """The letter's message and the earlier versions that edits replaced, and the actions on all of them."""
    numbers, actions = [letter.message], list[Action]()
    for number in numbers:
        on_message = view.reader.actions.on_messages([number])
        own = [each for each in on_message if each.subscription == letter.subscription]
        numbers += [each.original for each in own if each.original]
        actions = [describe_action(view.directory, each) for each in own] + actions
    if not (versions := view.messages(numbers)):
        raise NotFound(f"{letter.ref} is no longer a dead letter")
    return versions, actions
