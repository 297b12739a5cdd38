"""All that one commit does for a subscription's claimed messages."""

from collections.abc import Sequence

import msgspec

from postroad.core.messages.delivery import Delivery, Outcome, Transition
from postroad.core.messages.outgoing import Outgoing
from postroad.core.waits import AnyWait

_PAST_ALL = 2**62  # higher than any position


class StateWrite(msgspec.Struct, gc=False):
    """Sets one part of a pattern's state for a key. A value of None deletes it."""

    key: str
    part: str | None  # None, with no value, deletes every part
    value: bytes | None
    label: str | None = None  # shown to operators while it is open, such as "group" or "instance"
    keep: float | None = None  # seconds until it is pruned; None keeps it
    correlation_id: str | None = None  # only on a key's cancellation notice


# The part of a key's state that has a message to send when its conversation is cancelled. A cancellation puts
# the mark before it, until the pattern has acted on that. A compensation has no such message.
CANCEL_NOTICE = "cancel"
CANCELLED_MARK, IGNORES_CANCEL = b"!", b"-"


class Withdrawal(msgspec.Struct, omit_defaults=True):
    """What to cancel: some messages by their numbers, or a whole conversation."""

    messages: list[int] = []
    correlation_id: str | None = None
    # Other messages that a handler was told of. The commit is not refused if they are gone by then.
    previewed: list[int] = []
    # The running messages of the handler that is cancelling, which may be part of that conversation.
    subscription: int = 0
    spared: list[int] = []

    @property
    def numbers(self) -> list[int]:
        return self.messages + self.previewed

    def expect_gone(self, numbers: set[int]) -> None:
        """The handler's transaction has withdrawn these, though a savepoint may yet undo that."""
        self.previewed = [*self.previewed, *numbers.intersection(self.messages)]
        self.messages = [each for each in self.messages if each not in numbers]


class Statistics(msgspec.Struct, gc=False, omit_defaults=True):
    handled: int = 0
    filtered: int = 0
    failed: int = 0
    dead: int = 0
    seconds: float = 0.0
    # Claimed without reaching the handler, so they do not count against a rate. No tenant is "".
    unspent_by_tenant: dict[str, int] = {}

    def refund(self, tenant: str | None, count: int = 1) -> None:
        self.unspent_by_tenant[tenant or ""] = self.unspent_by_tenant.get(tenant or "", 0) + count

    def add(self, other: "Statistics") -> None:
        self.handled += other.handled
        self.filtered += other.filtered
        self.failed += other.failed
        self.dead += other.dead
        self.seconds += other.seconds
        for tenant, count in other.unspent_by_tenant.items():
            self.refund(tenant, count)


class Settlement(msgspec.Struct):
    subscription: int
    worker: int
    finished: list[int] = []  # messages, whose deliveries are deleted
    finished_claims: list[int] = []
    transitions: list[Transition] = []
    outgoing: list[Outgoing] = []
    # The next claim uses these three fields to free held messages and wake waiting ones.
    oldest: int = _PAST_ALL  # the lowest position of its messages
    keys: set[str | None] = set()
    handled_types: set[str] = set()
    writes: list[StateWrite] = []
    wakes: list[AnyWait] = []  # waits of this subscription's messages that this commit ends
    cancelled: list[str] = []  # ids of this subscription's timers
    abandoned: list[tuple[str, str]] = []  # the id of each request to withdraw, and a text in its headers
    resolved: list[int] = []  # this subscription's dead letters to end; they come with a write
    # The commit is refused if the conversation of one of these keys has been cancelled since its step began.
    guarded: list[str] = []
    cancels_conversation: bool = False  # then nothing is guarded, or the commit could refuse itself for ever
    outcomes: dict[int, Outcome] = {}  # of the finished messages that were not handled
    # They come before the outgoing messages. If a listed message is past withdrawing, the commit is refused.
    withdrawals: list[Withdrawal] = []
    is_sensitive: bool = False  # whether its messages, state or errors may hold a sensitive value
    statistics: Statistics = msgspec.field(default_factory=Statistics)

    def __len__(self) -> int:
        return len(self.finished) + len(self.transitions)

    @property
    def has_effects(self) -> bool:
        return bool(
            self.writes or self.wakes or self.cancelled or self.abandoned or self.outcomes or self.guarded
        )

    @property
    def guarded_keys(self) -> list[str]:
        return [] if self.cancels_conversation else self.guarded

    def finish(self, delivery: Delivery) -> None:
        self.finished.append(delivery.message)
        self.finished_claims.append(delivery.claim)
        self.oldest = min(self.oldest, delivery.position)
        self.keys.add(delivery.key)

    def finish_handled(self, deliveries: Sequence[Delivery]) -> None:
        """Their keys and types also wake whatever waits for them."""
        finished, claims, keys, types = self.finished, self.finished_claims, self.keys, self.handled_types
        for delivery in deliveries:
            finished.append(delivery.message)
            claims.append(delivery.claim)
            keys.add(delivery.key)
            keys.add(delivery.message_key)
            types.add(delivery.type)
            if delivery.position < self.oldest:
                self.oldest = delivery.position
        self.statistics.handled += len(deliveries)

    def keep(self, delivery: Delivery, transition: Transition) -> None:
        self.transitions.append(transition)
        self.oldest = min(self.oldest, delivery.position)
        self.keys.add(delivery.key)
        self.keys.add(transition.key)
        if transition.state == "dead":
            self.statistics.dead += 1
        if transition.attempts > delivery.attempts:
            self.statistics.failed += 1

    def absorb(self, other: "Settlement") -> None:
        """Merge in a later settlement of the same subscription, to share one commit."""
        self.finished += other.finished
        self.finished_claims += other.finished_claims
        self.transitions += other.transitions
        self.outgoing += other.outgoing
        self.oldest = min(self.oldest, other.oldest)
        self.keys |= other.keys
        self.handled_types |= other.handled_types
        self.writes += other.writes
        self.wakes += other.wakes
        self.cancelled += other.cancelled
        self.abandoned += other.abandoned
        self.resolved += other.resolved
        self.guarded += other.guarded_keys
        self.outcomes |= other.outcomes
        self.withdrawals += other.withdrawals
        self.statistics.add(other.statistics)

    def net_writes(self) -> tuple[list[str], list[StateWrite]]:
        """The keys to clear, and then the last write to each part."""
        cleared: set[str] = set()
        latest: dict[str, dict[str, StateWrite]] = {}
        for write in self.writes:
            if write.part is None:
                cleared.add(write.key)
                latest.pop(write.key, None)
            else:
                latest.setdefault(write.key, {})[write.part] = write
        return list(cleared), [write for parts in latest.values() for write in parts.values()]
