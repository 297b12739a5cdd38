"""What the senders send at each step, and the books that must result. Nothing here imports Postroad."""

from collections import defaultdict

ACCOUNTS = 8
PAYMENTS_A_STEP = 4
MESSAGES_A_STEP = 25  # roughly, with those that they cause

# These fail, and so block their accounts, until both services are upgraded.
REJECTED_PAYMENT, FAILING_REMINDER = 5, 1


def payments(step):
    return range(step * PAYMENTS_A_STEP, (step + 1) * PAYMENTS_A_STEP)


def account(number):
    return f"account {number % ACCOUNTS}"


def stays_open(step):
    """The rest of this order is sent only at the end, so its waits and its state last through the upgrade."""
    return step % 16 == 1


def is_aborted(step):
    return step % 3 == 1


def price(number):
    return 100 + number


def expected_books(own_steps, peer_steps):
    """One service's numbers, in order, by handler and key. The arguments count the steps of each stream."""
    books = defaultdict(list)
    for handler, steps in ("pay", peer_steps), ("ledger", own_steps):
        for number in range(steps["payments"] * PAYMENTS_A_STEP):
            books[handler, account(number)].append(number)
    books["remind", "tomorrow"] = [0]
    for step in range(own_steps["orders"]):
        books["remind", account(step)].append(step)
        books["fulfilment", str(step)] = [0, price(step)]
        if is_aborted(step):
            books["release", str(step)] = [step]
    for step in range(peer_steps["orders"]):
        books["charge", str(step)] = [step]
        books["deliver", str(step)] = [step]
        books["stock", str(step)] = [step]
        books["assemble", str(step)] = [1, 2]
        books["amend", str(step)] = [1, 2]
        books["total", str(step)] = [1, 2]
    for step in range(peer_steps["quotes"]):
        books["quote", "quotes"].append(step)
    return dict(books)
