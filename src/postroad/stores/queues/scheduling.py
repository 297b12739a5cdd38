"""The numbers by which both stores choose what to claim. `docs/architecture.md` explains the rules."""

from collections import Counter
from operator import itemgetter

from postroad.core.messages.delivery import Delivery

# Why a message is in the queue. Each origin has its own subqueue, so a flood of one starves no other.
NEW, RESUMED, RECHECK = 0, 1, 2

LOOKAHEAD = 5000  # blocked messages that one claim may hold back
RATE_BURST = 0.05  # seconds of unused rate limit that a subscription or a tenant may save up

# Serving a subqueue or a key costs a write, so a large claim takes at least this many messages from each.
QUANTUM = 8
# But it serves this many subqueues, and this many keys of one that is not `NEW`, if it has room for each.
MIN_SUBQUEUES, MIN_RESUMED_KEYS = 16, 64

# A key is hot if it has this many of its subqueue's next messages. It then takes turns with the other keys.
HOT_MESSAGES, HOT_WINDOW = 32, 1024
HOT_CHECK_INTERVAL = 4  # claims

# Once lower priorities have been passed over for this many seconds, one claim in so many goes to them.
AGING_SECONDS, AGING_INTERVAL = 5.0, 10

# One claim does no more of each of these, so that it never keeps the others waiting for long.
ADOPTION_STEP, CHANGES_STEP, INDEXING_STEP, TIMERS_STEP, MAX_PASSES = 10_000, 20_000, 20_000, 1000, 250


def interleave_tenants(deliveries: list[Delivery]) -> list[Delivery]:
    """The same messages with their tenants in turn, as far as each key's order allows."""
    if len({each.tenant for each in deliveries}) < 2:
        return deliveries
    rounds: Counter[str | None] = Counter()
    round_of_key: dict[str | None, int] = {}
    numbered = []
    for delivery in deliveries:
        number = rounds[delivery.tenant] = rounds[delivery.tenant] + 1
        if delivery.key is not None:
            number = round_of_key[delivery.key] = max(number, round_of_key.get(delivery.key, 0))
        numbered.append((number, delivery))
    return [delivery for _, delivery in sorted(numbered, key=itemgetter(0))]
